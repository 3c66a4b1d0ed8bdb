// What Canny's two kernels share. For IMAGES pictures, the workspace says which pixels are on an
// edge at all, and which of those are wet: known to be joined to a strong one.

// A bit for each pixel of an 8x8 cell. A byte is a column, with its top pixel in bit 0.
struct alignas(16) Cell {
    u64 edges, wet;
};

constexpr u32 CELLS_ACROSS = (WIDTH + 7) / 8, CELLS_DOWN = (HEIGHT + 7) / 8;

INLINE Cell *cell_at(const Arguments &a, Index image, u32 across, u32 down) {
    return (Cell *)a.workspace + ((image * CELLS_DOWN + down) * CELLS_ACROSS + across);
}

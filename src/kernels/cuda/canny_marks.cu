// What Canny's two kernels share. For IMAGES pictures, the workspace says which pixels are on an
// edge at all, and which of those are wet: known to be joined to a strong one.

// A bit for each pixel of an 8x8 cell. A byte is a column, with its top pixel in bit 0.
struct alignas(16) Cell {
    u64 edges, wet;
};

// Each BAND of rows starts a cell. Its last row repeats to fill one, which joins and parts nothing.
constexpr u32 BAND_CELLS = (BAND + 7) / 8, LAST_ROWS = (BAND - 1) % 8 + 1;

INLINE Cell *cell_at(const Arguments &a, Index image, u32 across, u32 down) {
    return (Cell *)a.workspace + ((image * CELLS_DOWN + down) * CELLS_ACROSS + across);
}

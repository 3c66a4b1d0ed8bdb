// What Canny's two kernels share. For IMAGES pictures, the workspace says which pixels are on an
// edge at all, and which of those are wet: known to be joined to a strong one.

constexpr Index COLUMNS = (WIDTH + 31) / 32, PITCH = (HEIGHT + ROWS - 1) / ROWS * ROWS;

// Of 32 pixels in a row. For each eight come a byte of those on an edge, and one of the wet.
INLINE u64 *marks_at(const Arguments &a, Index image, Index column, Index y) {
    return (u64 *)a.workspace + ((image * COLUMNS + column) * PITCH + y);
}

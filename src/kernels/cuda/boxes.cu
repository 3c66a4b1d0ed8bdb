// A map or a filter over ROWS rows of WIDTH places. A thread takes a box in each of LINES rows, and
// a block is LANES threads wide.

INLINE void sample(const Arguments &a, Index row, Index column, float (&it)[V]);

KERNEL(THREADS)(const __grid_constant__ Arguments a) {
    constexpr Index ACROSS = (WIDTH / RUN_LENGTH + LANES - 1) / LANES;
    const Index row = (blockIdx.x / ACROSS * (THREADS / LANES) + threadIdx.x / LANES) * LINES;
    const Index column = (blockIdx.x % ACROSS * LANES + threadIdx.x % LANES) * RUN_LENGTH;
    follow_previous();
    if (row >= ROWS || column >= WIDTH) return;
    // All reads come before any write, so that the lines share what they read of tables.
    float it[LINES][V] = {};
#if SAMPLES
    UNROLL for (int line = 0; line < LINES; line++) {
        sample(a, row + line, column, it[line]);
        UNROLL for (int i = 0; i < V; i++) it[line][i] *= RESTORE;
    }
#endif
    UNROLL for (int line = 0; line < LINES; line++) finish(a, row + line, column, it[line]);
}

// A matmul or an implicit-GEMM convolution with its whole epilogue: ROWS × DEPTH by the weights,
// to a result WIDTH wide.
//
// A block takes one TILE_M × TILE_N tile, UNITS units of depth at a step. While it multiplies, the
// next step's operands travel through registers; or if ASYNC, several steps' go straight to their
// BUFFERS, and fragments too are read one turn ahead.
//
// With SPLITS over 1, that many blocks share a tile's depth and leave their sums in the workspace,
// and a second kernel FINISHES them.

const bool WHOLE = WIDTH % 8 == 0;

FUNCTION Values add_row(Values y, u64 base, Index first, int valid) {
    const Values addend = read_eight(base, first, DTYPE, valid, WHOLE);
    UNROLL for (int i = 0; i < 8; i++) y.at[i] += addend.at[i];
    return y;
}

// For eight sums from that column on; `half_at` is where their half of gated weights starts.
FUNCTION Values linear(WITH Values y, int row, int column, int half_at) {
    const int valid = row < ROWS ? WIDTH - column : 0;
    UNROLL for (int i = 0; i < 8; i++) y.at[i] *= SCALE;
    if (BIAS == 1) y = add_row(y, OPERAND(2), Index(half_at + column), valid);
    if (IMAGE_BIAS == 1)
        y = add_row(y, OPERAND(3), Index(row / IMAGE_ROWS) * Index(IMAGE_PITCH) + Index(column),
                    valid);
    return y;
}

FUNCTION Index result_at(int row, int column) {
    return Index(row) * Index(WIDTH) + Index(column);
}

FUNCTION Values epilogue(WITH Values sums, Values gates, int row, int column) {
    Values y = linear(PASS sums, row, column, 0);
    if (GATED == 1) gates = linear(PASS gates, row, column, WIDTH);
    UNROLL for (int i = 0; i < 8; i++) y.at[i] =
        GATED == 1 ? y.at[i] * ACTIVATION(gates.at[i]) : ACTIVATION(y.at[i]);
    if (RESIDUAL == 1)
        y = add_row(y, OPERAND(4), result_at(row, column), row < ROWS ? WIDTH - column : 0);
    return y;
}

#if FINISHES
MAIN {
    const int runs = (WIDTH + 7) / 8, i = BLOCK_X * THREADS + THREAD;
    const int row = i / runs, column = i % runs * 8;
    if (row >= ROWS) return;
    Values sums = all_of(0.0f);
    UNROLL for (int split = 0; split < SPLITS; split++) {
        const Values part = read_eight(WORKSPACE, result_at(split * ROWS + row, column), F32,
                                       WIDTH - column, WHOLE);
        UNROLL for (int j = 0; j < 8; j++) sums.at[j] += part.at[j];
    }
    write_eight(RESULT, result_at(row, column), RESULT_DTYPE, WIDTH - column, WHOLE,
                epilogue(PASS sums, sums, row, column));
}
#else

const int TEAM_M = TILE_M / TEAMS_M, TEAM_N = TILE_N / TEAMS_N;
const int FRAGS_M = TEAM_M / FRAG_M, FRAGS_N = TEAM_N / FRAG_N;
const int OUT_N = TEAM_N / (1 + GATED); // a team's weights are its values, and then their gates
const int PITCH = UNITS + 1 - ASYNC, STEP = UNITS * PER_UNIT, STEPS = (DEPTH + STEP - 1) / STEP;
const int TURNS = STEP / FRAG_K, TURN_UNITS = FRAG_K / PER_UNIT; // of a step
// A turn of plain tiles is hundreds of instructions, and drivers take seconds over thousands.
const int UNROLLED_TURNS = MATRIX == 1 ? TURNS : 2;
const int BUFFER = (TILE_M + TILE_N) * PITCH,
          AT_ONCE = THREADS / UNITS; // rows that the block fetches
const int LAST_BUFFER = (BUFFERS - 1) * BUFFER;
const int X_LOADS = (TILE_M + AT_ONCE - 1) / AT_ONCE, W_LOADS = (TILE_N + AT_ONCE - 1) / AT_ONCE;
const int DOWN = (ROWS + TILE_M - 1) / TILE_M,
          ACROSS = (WIDTH + OUT_N * TEAMS_N - 1) / (OUT_N * TEAMS_N);
const int BAND = 8; // rows of tiles that run together, and so share weights in the cache

// A row of x: where it starts, and for a convolution the corner of its window. Rows past the end
// repeat the last.
struct Source {
    Index first;
    int y, x;
};

FUNCTION Source source_of(int row) {
    row = min(row, ROWS - 1);
#if CONV
    const int y = row / OUT_W % OUT_H * STRIDE - PAD, x = row % OUT_W * STRIDE - PAD;
    Source source = {(Index(row / (OUT_W * OUT_H)) * Index(IN_H * IN_W) + Index(y * IN_W + x)) *
                         Index(CHANNELS),
                     y, x};
#else
    Source source = {Index(row) * Index(X_PITCH), 0, 0};
#endif
    return source;
}

FUNCTION int valid_from(int k) {
    return DEPTH % STEP == 0 ? PER_UNIT : DEPTH - k;
}

// Where a row's unit at depth k starts, and how much of it is there.
struct Piece {
    Index first;
    int valid;
};

FUNCTION Piece piece_of(Source source, int k) {
#if CONV
    const uint tap = uint(k) / uint(CHANNELS), dy = tap / uint(WINDOW_W), dx = tap % uint(WINDOW_W);
    const bool inside = uint(source.y) + dy < uint(IN_H) && uint(source.x) + dx < uint(IN_W);
    const uint ahead = uint(k) + dy * uint((IN_W - WINDOW_W) * CHANNELS);
    Piece piece = {source.first + Index(int(ahead)), inside ? valid_from(k) : 0};
#else
    Piece piece = {source.first + Index(k), valid_from(k)};
#endif
    return piece;
}

FUNCTION Index weight_row(int column, int row) {
    const int own = min(column + row / TEAM_N * OUT_N + row % OUT_N, WIDTH - 1);
    return Index(own + row % TEAM_N / OUT_N * WIDTH) * Index(W_PITCH);
}

// One row of a team's fragments, from shared memory to the result. All loads come before any store.
FUNCTION void write_rows(WITH int scratch, int pitch, int row, int column) {
    const int RUNS = OUT_N / 8, TASKS = (FRAG_M * RUNS + TEAM - 1) / TEAM;
    Values results[TASKS];
    UNROLL for (int i = 0; i < TASKS; i++) {
        const int task = min(i * TEAM + LANE, FRAG_M * RUNS - 1), y = task / RUNS,
                  x = task % RUNS * 8;
        results[i] = read_room(scratch, pitch, y, x);
        if (SPLITS == 1)
            results[i] = epilogue(PASS results[i], read_room(scratch, pitch, y, x + GATED * OUT_N),
                                  row + y, column + x);
    }
    UNROLL for (int i = 0; i < TASKS; i++) {
        const int task = i * TEAM + LANE, y = row + task / RUNS, x = column + task % RUNS * 8;
        const int valid = task < FRAG_M * RUNS && y < ROWS ? WIDTH - x : 0;
        if (SPLITS == 1)
            write_eight(RESULT, result_at(y, x), RESULT_DTYPE, valid, WHOLE, results[i]);
        else
            write_eight(WORKSPACE, result_at(BLOCK_Y * ROWS + y, x), F32, valid, WHOLE, results[i]);
    }
}

#define EACH_X UNROLL for (int i = 0; i < X_LOADS; i++)
#define EACH_W UNROLL for (int i = 0; i < W_LOADS; i++)
#define WITHIN(rows) ((rows) % AT_ONCE == 0 || i * AT_ONCE + line < (rows))
#define SLOT(first) unit_at(first, PITCH, line + i * AT_ONCE, unit)
#define DEPTH_AT(step) (min(step, end - 1) * STEP + unit * PER_UNIT)

// ADVANCE makes a step's operands readable at `at`, and sends for later ones.
#if ASYNC
#define SEND(step, to)                                                                             \
    {                                                                                              \
        const int k = DEPTH_AT(step);                                                              \
        const bool wanted = step < end;                                                            \
        EACH_X if (WITHIN(TILE_M)) {                                                               \
            const Piece piece = piece_of(sources[i], k);                                           \
            copy_unit(SLOT(to), address_of(OPERAND(0), piece.first, DTYPE),                        \
                      wanted &&piece.valid > 0);                                                   \
        }                                                                                          \
        EACH_W if (WITHIN(TILE_N)) copy_unit(SLOT(to + TILE_M * PITCH),                            \
                                             address_of(OPERAND(1), weights[i] + Index(k), DTYPE), \
                                             wanted &&valid_from(k) > 0);                          \
        close_copies();                                                                            \
    }
#define ADVANCE(step)                                                                              \
    {                                                                                              \
        AWAIT_COPIES(BUFFERS - 2);                                                                 \
        barrier();                                                                                 \
        SEND(step + BUFFERS - 1, at);                                                              \
        at = at == LAST_BUFFER ? 0 : at + BUFFER;                                                  \
    }
#else
#define SEND(step)                                                                                 \
    {                                                                                              \
        const int k = DEPTH_AT(step);                                                              \
        EACH_X {                                                                                   \
            const Piece piece = piece_of(sources[i], k);                                           \
            x[i] = load_stored(OPERAND(0), piece.first, piece.valid);                              \
        }                                                                                          \
        EACH_W w[i] = load_stored(OPERAND(1), weights[i] + Index(k), valid_from(k));               \
    }
#define ADVANCE(step)                                                                              \
    {                                                                                              \
        at = LAST_BUFFER - at;                                                                     \
        if (BUFFERS == 1) barrier();                                                               \
        EACH_X if (WITHIN(TILE_M)) room[SLOT(at)] = as_operands(x[i]);                             \
        EACH_W if (WITHIN(TILE_N)) room[SLOT(at + TILE_M * PITCH)] = as_operands(w[i]);            \
        barrier();                                                                                 \
        SEND(step + 1);                                                                            \
    }
#endif

#define LEFT(m, turn) load_a(at, PITCH, team_row + (m)*FRAG_M, (turn)*TURN_UNITS)
#define RIGHT(n, turn) load_b(at, PITCH, TILE_M + team_n * TEAM_N + (n)*FRAG_N, (turn)*TURN_UNITS)
#define READ(turn)                                                                                 \
    {                                                                                              \
        UNROLL for (int m = 0; m < FRAGS_M; m++) left[(turn) % 2 * FRAGS_M + m] = LEFT(m, turn);   \
        UNROLL for (int n = 0; n < FRAGS_N; n++) right[(turn) % 2 * FRAGS_N + n] = RIGHT(n, turn); \
    }

MAIN {
    const int top = BLOCK_X / (BAND * ACROSS) * BAND, height = min(BAND, DOWN - top);
    const int within = BLOCK_X - top * ACROSS;
    const int row = (top + within % height) * TILE_M, column = within / height * OUT_N * TEAMS_N;
    const int team = THREAD / TEAM, team_row = team / TEAMS_N * TEAM_M, team_n = team % TEAMS_N;
    const int begin = STEPS * BLOCK_Y / SPLITS, end = STEPS * (BLOCK_Y + 1) / SPLITS;
    // At a pitch of 5, eight neighbouring threads stage rows four apart, which fill the banks once.
    const int line =
        PITCH == 5 ? THREAD / 32 * 8 + THREAD / 4 % 2 * 4 + THREAD / 8 % 4 : THREAD / UNITS;
    const int unit = THREAD % UNITS;

    Source sources[X_LOADS];
    Index weights[W_LOADS];
    FragmentC sums[FRAGS_M * FRAGS_N];
    EACH_X sources[i] = source_of(row + i * AT_ONCE + line);
    EACH_W weights[i] = weight_row(column, i * AT_ONCE + line);
    UNROLL for (int i = 0; i < FRAGS_M * FRAGS_N; i++) sums[i] = filled(0.0f);

    int at = LAST_BUFFER;
#if ASYNC
    UNROLL for (int ahead = 0; ahead < BUFFERS - 1; ahead++) SEND(begin + ahead, ahead * BUFFER);
    FragmentA left[2 * FRAGS_M];
    FragmentB right[2 * FRAGS_N];
    ADVANCE(begin);
    READ(0);
    ROLLED for (int step = begin; step < end; step++) {
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            if (turn == TURNS - 1) ADVANCE(step + 1);
            READ((turn + 1) % TURNS);
            UNROLL for (int i = 0; i < FRAGS_M * FRAGS_N; i++) sums[i] =
                multiply(left[turn % 2 * FRAGS_M + i / FRAGS_N],
                         right[turn % 2 * FRAGS_N + i % FRAGS_N], sums[i]);
        }
    }
    AWAIT_COPIES(0);
#else
    uvec4 x[X_LOADS], w[W_LOADS];
    SEND(begin);
    ROLLED for (int step = begin; step < end; step++) {
        ADVANCE(step);
        ROLLED for (int first = 0; first < TURNS; first += UNROLLED_TURNS) {
            UNROLL for (int turn = 0; turn < UNROLLED_TURNS; turn++) {
                FragmentB right[FRAGS_N];
                UNROLL for (int n = 0; n < FRAGS_N; n++) right[n] = RIGHT(n, first + turn);
                UNROLL for (int m = 0; m < FRAGS_M; m++) {
                    const FragmentA left = LEFT(m, first + turn);
                    UNROLL for (int n = 0; n < FRAGS_N; n++) sums[m * FRAGS_N + n] =
                        multiply(left, right[n], sums[m * FRAGS_N + n]);
                }
            }
        }
    }
#endif
    barrier();

    const int pitch = TEAM_N / 4 + 1, scratch = team * FRAG_M * pitch;
    ROLLED for (int m = 0; m < FRAGS_M; m++) {
        // Never sums[m]: an index that varies would move them from registers to memory.
        UNROLL for (int i = 0; i < FRAGS_M * FRAGS_N; i++) if (i / FRAGS_N == m)
            store_c(scratch, pitch, 0, i % FRAGS_N * FRAG_N / 4, sums[i]);
        team_sync();
        write_rows(PASS scratch, pitch, row + team_row + m * FRAG_M, column + team_n * OUT_N);
        team_sync();
    }
}
#endif

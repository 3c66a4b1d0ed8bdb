// Makes one op of a resize's or a blur's two filters, and of Canny's many, where the target can.
#include "compile/pictures.h"

#include "base/table.h"
#include "compile/rewrite.h"

#include <math.h>

enum {
    MOST_STEPS = 4, // whose weights fit in registers
    MOST_DIGITS = 3,
    STEP_BYTES = LAMNA_STRIP * LAMNA_STRIP_STEP,
    MOST_ROOM = 56 << 10, // so that several tiles share a processor, and hide each other's waits
};

// A way to write weights: as whole numbers of so many digits, over 2^shift.
typedef struct {
    int shift, digits;
} form;

static const form shortest = {LAMNA_SHORT_SHIFT, 1}, pillows = {22, MOST_DIGITS};

// A filter, as it acts on rows or on the bytes of a row.
typedef struct {
    const int32_t *starts;
    const float *weights;
    int64_t taps, from, to, depth;
    bool is_across;

    form form; // that holds all its weights
    int64_t per_tile, count, steps;
    int64_t reach, window; // the most inputs of a strip, and of a tile
    lamna_strip *strips;
} band;

static float weight_of(const band *b, int64_t output, int64_t tap) {
    return output < b->to * b->depth ? b->weights[tap * b->to + output / b->depth] : 0;
}

static int32_t input_of(const band *b, int64_t output, int64_t tap) {
    const int64_t start = LAMNA_MIN(LAMNA_MAX(b->starts[output / b->depth], 0), b->from - b->taps);
    return (int32_t)((start + tap) * b->depth + output % b->depth);
}

// Whether the weights of those outputs can be written that way, and their sums then fit in 32 bits.
static bool can_hold(const band *b, form f, int64_t first, int64_t end, bool rounds) {
    const double most = 127 * (ldexp(1, 8 * f.digits) - 1) / 255, unit = ldexp(1, f.shift);
    for (int64_t i = first; i < end; i++) {
        double sum = 0;
        for (int64_t tap = 0; tap < b->taps; tap++) {
            const double whole = fabsf(weight_of(b, i, tap)) * unit;
            if (!(whole <= most) || (!rounds && whole != floor(whole))) return false;
            sum += whole;
        }
        if (256 * sum > INT32_MAX) return false;
    }
    return true;
}

// Returns false where it is no filter of bytes with known weights of a few taps.
static bool read_band(const lamna_graph *g, const lamna_node *node, band *b) {
    if (node->op != LAMNA_OP_FILTER || node->type.dtype != LAMNA_U8) return false;
    const lamna_value *operands = node->operands;
    const int axis = node->attributes.axis;
    *b = (band){lamna_node_of(g, operands[1])->data,
                lamna_node_of(g, operands[2])->data,
                lamna_dim(g, operands[2], 0),
                lamna_dim(g, operands[0], axis),
                node->type.shape.dims[axis],
                axis == 2 ? node->type.shape.dims[3] : 1,
                axis == 2};
    if (!b->starts || !b->weights || b->taps > (int64_t)MOST_STEPS * LAMNA_STRIP_STEP) return false;

    // A resize's weights are kept exactly. A blur's are finer than any form, and 15 bits are
    // plenty.
    const form forms[] = {shortest, {15, 2}, {14, 2}, pillows};
    const int64_t outputs = b->to * b->depth;
    const bool rounds = !can_hold(b, pillows, 0, outputs, false);
    for (size_t i = rounds; !b->form.digits && i < LAMNA_COUNT(forms); i++)
        if (can_hold(b, forms[i], 0, outputs, rounds)) b->form = forms[i];
    return b->form.digits > 0;
}

// Finds what each strip and each tile reads. A strip of zeros, as on a letterbox's bars, reads
// nothing, where its neighbours do.
static bool cut(band *b, int64_t per_tile, lamna_pool *pool, lamna_error *err) {
    b->per_tile = per_tile;
    b->count = lamna_ceil_div(b->to * b->depth, LAMNA_STRIP * per_tile) * per_tile;
    b->strips = lamna_pool_alloc(pool, (size_t)b->count, sizeof *b->strips, err);
    b->reach = b->window = 1;
    if (!b->strips) return false;

    int32_t first = INT32_MAX, end = 0;
    for (int64_t i = b->count * LAMNA_STRIP; i-- > 0;) {
        lamna_strip *strip = &b->strips[i / LAMNA_STRIP];
        for (int64_t tap = 0; tap < b->taps; tap++) {
            if (weight_of(b, i, tap) == 0) continue;
            first = LAMNA_MIN(first, input_of(b, i, tap));
            strip->end = LAMNA_MAX(strip->end, input_of(b, i, tap) + 1);
        }
        strip->first = first;
    }
    for (int64_t i = 0; i < b->count; i++) {
        lamna_strip *strip = &b->strips[i];
        if (strip->first == INT32_MAX) strip->first = end;
        if (b->is_across) strip->first -= strip->first % 16; // for loads of whole vectors
        b->reach = LAMNA_MAX(b->reach, strip->end - strip->first);
        strip->end = end = LAMNA_MAX(LAMNA_MAX(strip->end, strip->first), end);
        b->window = LAMNA_MAX(b->window, end - b->strips[i - i % per_tile].first);
    }
    b->steps = lamna_ceil_div(b->reach, LAMNA_STRIP_STEP);
    return true;
}

// Where a step's weight of that input for that output lies: kernels/cuda/resample.cu says why.
static int place_of(const band *b, int output, int input) {
    const int lane =
        b->is_across ? output / 2 * 4 + input % 16 / 4 : output % 8 * 4 + input % 8 / 2;
    const int word = b->is_across ? output % 2 * 2 + input / 16 : output / 8 + input / 16 * 2;
    return lane * 16 + word * 4 + (b->is_across ? input % 4 : input % 16 / 8 * 2 + input % 2);
}

static void fill_matrix(const band *b, form f, int64_t strip, uint8_t *matrix) {
    for (int output = 0; output < LAMNA_STRIP; output++)
        for (int64_t tap = 0, i = strip * LAMNA_STRIP + output; tap < b->taps; tap++) {
            long whole = lround(ldexp(weight_of(b, i, tap), f.shift));
            for (int64_t digit = f.digits; whole && digit-- > 0;) {
                const int input = input_of(b, i, tap) - b->strips[strip].first;
                const int64_t step = digit * b->steps + input / LAMNA_STRIP_STEP;
                matrix[step * STEP_BYTES + place_of(b, output, input % LAMNA_STRIP_STEP)] =
                    (uint8_t)whole;
                whole = (whole - (int8_t)whole) / 256;
            }
        }
}

// At a simple ratio most strips have the same few matrices, which then stay in the first cache.
static void add_operands(lamna_graph *g, band *b, lamna_value operands[2]) {
    const size_t bytes = (size_t)(b->form.digits * b->steps) * STEP_BYTES;
    lamna_buffer matrices = {0};
    lamna_table seen = {0};
    for (int64_t i = 0; i < b->count && lamna_graph_ok(g); i++) {
        uint8_t matrix[MOST_DIGITS * MOST_STEPS * STEP_BYTES] = {0};
        const bool is_short = can_hold(b, shortest, i * LAMNA_STRIP, (i + 1) * LAMNA_STRIP, false);
        const form f = is_short ? shortest : b->form;
        fill_matrix(b, f, i, matrix);
        const lamna_hash hash = lamna_hash_bytes((lamna_hash){0}, matrix, bytes);
        size_t number = seen.count;
        if (!lamna_table_find(&seen, hash, &number) &&
            lamna_table_put(&seen, hash, number, &g->error))
            lamna_append(&matrices, matrix, bytes);
        b->strips[i].matrix = (int32_t)number;
        b->strips[i].shift = f.shift;
    }
    if (lamna_buffer_check(&matrices, &g->error)) {
        const lamna_shape tiles = LAMNA_SHAPE(b->count / b->per_tile, b->per_tile, 4);
        const lamna_shape all = LAMNA_SHAPE((int64_t)seen.count, b->form.digits, b->steps, 32, 16);
        operands[0] = lamna_constant(g, (lamna_type){LAMNA_I32, tiles}, b->strips);
        operands[1] = lamna_constant(g, (lamna_type){LAMNA_U8, all}, matrices.data);
    }
    lamna_table_release(&seen);
    lamna_buffer_release(&matrices);
}

// An odd number of vectors, so that eight rows lie in different banks.
static int64_t pitch_for(int64_t bytes) {
    return (lamna_ceil_div(bytes, 16) | 1) * 16;
}

lamna_resample_room lamna_resample_room_of(const lamna_attributes *attributes,
                                           const int64_t strips[2], int64_t steps_down) {
    const bool down_first = attributes->axis == 1;
    const int64_t from_rows = lamna_ceil_div(attributes->window_of[0], LAMNA_STRIP) * LAMNA_STRIP;
    const int64_t to_rows = strips[0] * LAMNA_STRIP;
    lamna_resample_room room = {pitch_for(attributes->window_of[1]),
                                .result_pitch = pitch_for(strips[1] * LAMNA_STRIP)};
    room.middle_pitch = down_first ? room.source_pitch : room.result_pitch;

    // A strip's last step reads past its inputs, and weighs that by 0. So what is filtered down
    // comes first, to have the other behind it.
    const int64_t source = LAMNA_MAX(from_rows * room.source_pitch, to_rows * room.result_pitch);
    const int64_t middle = (down_first ? to_rows : from_rows) * room.middle_pitch;
    const int64_t reach = (from_rows + steps_down * LAMNA_STRIP_STEP) * room.middle_pitch;
    room.source_at = down_first ? 0 : middle;
    room.middle_at = down_first ? source : 0;
    room.bytes = LAMNA_MAX(source + middle + (int64_t)MOST_STEPS * LAMNA_STRIP_STEP, reach);
    return room;
}

// Takes the first tile that fits, and returns false where none does.
static bool choose_tile(band bands[2], lamna_attributes *attributes, lamna_pool *pool,
                        lamna_error *err) {
    static const int64_t tiles[][2] = {{8, 8}, {4, 8}, {2, 8}, {4, 4}, {2, 4}}; // down and across
    for (size_t i = 0; i < LAMNA_COUNT(tiles); i++) {
        bool is_heavy = false;
        for (int axis = 0; axis < 2; axis++) {
            band *b = &bands[axis];
            if (!cut(b, tiles[i][axis], pool, err) || b->steps > MOST_STEPS) return false;
            attributes->window_of[axis] = (int32_t)b->window;
            attributes->reach_of[axis] = (int32_t)b->reach;
            is_heavy |= b->form.digits * b->steps > LAMNA_LIGHT_STRIP;
        }
        if (is_heavy == (tiles[i][1] == 4) &&
            lamna_resample_room_of(attributes, tiles[i], bands[0].steps).bytes <= MOST_ROOM)
            return true;
    }
    return false;
}

static lamna_value join_filters(lamna_graph *g, const lamna_node *first, const lamna_node *second) {
    lamna_value operands[LAMNA_RESAMPLE_OPERANDS] = {0};
    lamna_node node = {LAMNA_OP_RESAMPLE, .type = second->type, .operands = operands,
                       .operand_count = LAMNA_COUNT(operands),
                       .attributes.axis = first->attributes.axis};
    const bool down_first = node.attributes.axis == 1;
    band bands[2];
    lamna_pool pool = {0};
    const bool joins = node.attributes.axis != second->attributes.axis &&
                       read_band(g, first, &bands[!down_first]) &&
                       read_band(g, second, &bands[down_first]) &&
                       choose_tile(bands, &node.attributes, &pool, &g->error);
    if (joins) {
        operands[0] = first->operands[0];
        add_operands(g, &bands[0], &operands[LAMNA_RESAMPLE_DOWN]);
        add_operands(g, &bands[1], &operands[LAMNA_RESAMPLE_ACROSS]);
    }
    lamna_pool_release(&pool);
    return joins ? lamna_graph_add(g, &node) : 0;
}

// Bands are just tall enough for all to run at once, within limits.
lamna_canny_cut lamna_canny_cut_of(lamna_shape x, const lamna_target *target) {
    enum { CELL = 8, BAND_WIDTH = 240, TALLEST_BAND = 32, TILE_ACROSS = 31, TILE_DOWN = 7 };
    const int64_t height = x.dims[1], across = lamna_ceil_div(x.dims[2], BAND_WIDTH);
    const int64_t at_once = (int64_t)target->processors * LAMNA_CANNY_WARPS / (x.dims[0] * across);
    const int64_t even = lamna_ceil_div(height, LAMNA_MAX(at_once, 1));
    const int64_t rows = LAMNA_MIN(LAMNA_MAX(even, CELL), TALLEST_BAND);

    lamna_canny_cut cut = {rows, across, lamna_ceil_div(height, rows),
                           lamna_ceil_div(x.dims[2], CELL)};
    cut.cells_down =
        height / rows * lamna_ceil_div(rows, CELL) + lamna_ceil_div(height % rows, CELL);
    cut.tiles_across = cut.cells_across / TILE_ACROSS + 1;
    cut.tiles_down = cut.cells_down / TILE_DOWN + 1;
    return cut;
}

static bool takes_canny(const lamna_target *target, lamna_shape edges) {
    enum { CELL_BYTES = 16, MOST_TILES = 1 << 13 }; // which a block can queue in shared memory
    if (target->has_canny || !target->fuses_pictures) return target->has_canny;
    const lamna_canny_cut cut = lamna_canny_cut_of(edges, target);
    const int64_t cells = edges.dims[0] * cut.cells_down * cut.cells_across;
    return cut.tiles_across * cut.tiles_down <= MOST_TILES &&
           (size_t)cells * CELL_BYTES <= target->workspace_bytes;
}

static lamna_value join(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    lamna_graph *g = r->to;
    if (node->op == LAMNA_OP_CANNY) {
        if (!takes_canny(r->target, node->type.shape)) return node->operands[1];
        lamna_node alone = *node;
        alone.operand_count = 1;
        return lamna_graph_add(g, &alone);
    }
    if (node->op != LAMNA_OP_FILTER || !r->target->fuses_pictures ||
        r->readers[lamna_node_of(r->from, old)->operands[0]] > 1)
        return 0;
    return join_filters(g, lamna_node_of(g, node->operands[0]), node);
}

void lamna_join_pictures(lamna_rewrite *r) {
    lamna_rewrite_run(r, join);
}

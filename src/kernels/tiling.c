#include "kernels/tiling.h"

#include "kernels/portable.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    lamna_tiling *items;
    size_t count;
} ranking;

// Keeps the cheapest, and equals in the order that they came.
static void rank(ranking *r, const lamna_tiling *t) {
    size_t at = r->count;
    while (at > 0 && t->cost < r->items[at - 1].cost) at--;
    if (at == LAMNA_MOST_TILINGS) return;
    r->count = LAMNA_MIN(r->count + 1, LAMNA_MOST_TILINGS);
    memmove(r->items + at + 1, r->items + at, (r->count - at - 1) * sizeof *t);
    r->items[at] = *t;
}

// How many such blocks a processor has the shared memory for.
static int64_t blocks_by_room(const lamna_target *target, const lamna_tiling *t) {
    const int64_t guess = (int64_t)LAMNA_MAX(target->shared_bytes, 96 << 10);
    return (target->pool_kb ? target->pool_kb << 10 : guess) / 16 / t->room;
}

// Contractions.

static const struct {
    int m, n, teams_m, teams_n;
} tiles[] = {
    {128, 128, 2, 2}, {128, 128, 2, 4}, {128, 256, 2, 4}, {128, 160, 4, 2},
    {64, 160, 2, 2},  {128, 64, 2, 2},  {128, 64, 4, 2},  {64, 64, 2, 2},
    {64, 64, 4, 2},   {128, 16, 8, 1},  {32, 32, 2, 2},
};

static const struct {
    int units, buffers;
    bool async;
} feeds[] = {{4, 3, true}, {8, 3, true}, {8, 2, true}, {4, 2}, {8, 1}, {4, 1}};

typedef struct {
    lamna_product size;
    const lamna_target *target;
    lamna_fragments fragments;
    bool async, conv;
} problem;

lamna_product lamna_product_of(const lamna_dispatch *dispatch) {
    const lamna_shape result = dispatch->result.layout.shape;
    const lamna_shape w = dispatch->operands[LAMNA_W].layout.shape;
    const int64_t width = lamna_shape_dim(result, -1);
    return (lamna_product){lamna_shape_count(result) / width, width, w.dims[0],
                           lamna_shape_count(w) / w.dims[0]};
}

static int64_t steps_of(const problem *p, const lamna_tiling *t) {
    return lamna_ceil_div(p->size.depth, (int64_t)t->units * p->fragments.per_unit);
}

static int threads_of(const problem *p, const lamna_tiling *t) {
    return t->teams_m * t->teams_n * p->fragments.team;
}

// For the buffers of operands, and later for the teams' results.
static int64_t room_of(const problem *p, const lamna_tiling *t) {
    const int64_t results = (int64_t)t->teams_m * p->fragments.m * (t->n / 4 + t->teams_n);
    return LAMNA_MAX((int64_t)t->buffers * (t->m + t->n) * (t->units + !t->async), results);
}

// A thread's, roughly: sums, fragments, operands on their way, addresses, and what compilers add.
static int registers_of(const problem *p, const lamna_tiling *t) {
    const lamna_fragments f = p->fragments;
    const int threads = threads_of(p, t), lines = t->m / t->teams_m + t->n / t->teams_n;
    const int fragments = f.matrix ? lines * f.k / 2 / f.team : lines / 2;
    const int x_loads = t->m * t->units / threads, loads = x_loads + t->n * t->units / threads;
    return t->m * t->n / threads + (1 + t->async) * fragments + (t->async ? 0 : 4 * loads) +
           (p->conv ? 2 * x_loads : 0) + 40;
}

static bool fits(const problem *p, const lamna_tiling *t) {
    const int threads = threads_of(p, t);
    const bool few_sums = t->m * t->n <= 80 * threads;
    const bool roomy = p->target->registers >= 255 && registers_of(p, t) <= 250;
    if (t->async != p->async || threads % 32 || threads > p->target->most_threads ||
        t->room > lamna_portable_room_units(p->target))
        return false;
    if (few_sums && t->units == 4 && !t->async) return true;
    return roomy && (p->fragments.matrix || few_sums);
}

// The clock cycles in which a processor takes that many blocks through their tiles together. The
// constants are fitted to an H200, and `lamna tune` is for the cards that they suit badly.
static double round_of(const problem *p, const lamna_tiling *t, int64_t blocks) {
    // A step multiplies, reads its fragments, and stages the next.
    const double area = t->m * t->n, left = t->m * t->teams_n, right = t->n * t->teams_m;
    const double work =
        t->units / 4.0 *
        (p->fragments.matrix ? area / 48 + 0.3 * (left + right) + 0.5 * (t->m + t->n)
                             : area / 8 + 0.55 * (left + 2 * right) + 1.5 * (t->m + t->n));
    // Each block also waits for memory and at barriers, which only the others' work can hide.
    const double wait = (t->async ? 100 : 800) + (t->buffers == 1 ? 100 : 0);
    const double alone = (p->fragments.matrix ? work : 0.6 * work) + wait;
    const double step = pow(pow((double)blocks * work, 4) + pow(alone, 4), 0.25);
    const int64_t steps = lamna_ceil_div(steps_of(p, t), t->splits) + (t->async ? t->buffers : 1);
    return blocks ? (double)steps * step + (double)blocks * area / 16 + 2000 : 0;
}

static double cycles_of(const problem *p, const lamna_tiling *t) {
    const lamna_product size = p->size;
    const int64_t processors = p->target->processors;
    const int64_t blocks = lamna_ceil_div(size.rows, t->m) * lamna_ceil_div(size.outputs, t->n);
    const int64_t each = lamna_ceil_div(blocks * t->splits, processors);

    const int64_t by_room = blocks_by_room(p->target, t);
    const int64_t by_registers = 65536 / (threads_of(p, t) * registers_of(p, t));
    const int64_t together = LAMNA_MAX(LAMNA_MIN(by_room, by_registers), 1),
                  rounds = each / together;
    const double gather =
        5000 + (double)(size.rows * size.width * t->splits) / (double)(2 * processors);
    return (double)rounds * round_of(p, t, together) + round_of(p, t, each % together) +
           (t->splits > 1 ? gather : 0);
}

// With the best number of splits, and with the next best where that is close.
static void rank_splits(const problem *p, lamna_tiling t, ranking *r) {
    static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16, 24};
    lamna_tiling best[2] = {{.cost = INFINITY}, {.cost = INFINITY}};
    for (size_t i = 0; i < LAMNA_COUNT(splits); i++) {
        const size_t parts = (size_t)(splits[i] * p->size.rows * p->size.width) * sizeof(float);
        if (i > 0 && (p->size.outputs != p->size.width || splits[i] > steps_of(p, &t) ||
                      parts > p->target->workspace_bytes))
            break;
        t.splits = splits[i];
        t.cost = cycles_of(p, &t);
        if (t.cost < best[1].cost) best[1] = t;
        if (t.cost < best[0].cost) best[1] = best[0], best[0] = t;
    }
    for (lamna_tiling *b = best; b < best + 2 && b->cost < 1.1 * best[0].cost; b++) {
        (void)snprintf(b->name, sizeof b->name, "%s %dx%dx%d, %dx%d teams, %d deep, split %d",
                       p->fragments.matrix ? "matrix" : "plain", b->m, b->n,
                       b->units * p->fragments.per_unit, b->teams_m, b->teams_n, b->buffers,
                       b->splits);
        rank(r, b);
    }
}

static void rank_contractions(const lamna_dispatch *dispatch, const lamna_target *target,
                              ranking *r) {
    const lamna_dtype dtype = dispatch->operands[LAMNA_W].dtype;
    problem p = {lamna_product_of(dispatch), target, lamna_fragments_of(target, dtype),
                 .conv = dispatch->op == LAMNA_OP_CONV};
    p.async = p.fragments.matrix && p.size.depth % 8 == 0 &&
              target->dialect == LAMNA_DIALECT_CUDA && target->generation >= 80;
    if (dtype != dispatch->operands[LAMNA_X].dtype) return;
    for (size_t i = 0; i < LAMNA_COUNT(tiles); i++)
        for (size_t j = 0; j < LAMNA_COUNT(feeds); j++) {
            lamna_tiling t = {
                tiles[i].m,     tiles[i].n,       tiles[i].teams_m,       tiles[i].teams_n,
                feeds[j].units, feeds[j].buffers, .async = feeds[j].async};
            t.room = room_of(&p, &t);
            if (fits(&p, &t)) rank_splits(&p, t, r);
        }
}

// Attention.

// The twin of the layout in portable/attention.inc.
static int64_t attention_room(lamna_fragments f, int64_t depth, int64_t teams, int64_t tile) {
    const int64_t padded = lamna_ceil_div(depth, 16) * 16;
    const int64_t depth_pitch = padded / f.per_unit + 1, tile_pitch = tile / f.per_unit + 1;
    return teams * f.m * (depth_pitch + LAMNA_MAX(tile_pitch, f.n / 4 + 1)) +
           LAMNA_MAX(tile * depth_pitch, padded * tile_pitch);
}

// A thread holds sums, scores, and the next keys and values. With more than 150 words of those,
// AMD's compilers run out of its 256 registers.
static bool would_spill(lamna_fragments f, int64_t depth, const lamna_tiling *t) {
    const int64_t padded = lamna_ceil_div(depth, 16) * 16, threads = (int64_t)t->teams_m * f.team;
    const int64_t keys = 4 * lamna_ceil_div(t->n * padded / f.per_unit, threads);
    const int64_t values = f.per_unit * lamna_ceil_div(t->n / f.per_unit * padded / 2, threads);
    return (padded + t->n) * f.m / f.team + keys + values > 150;
}

// With fewer threads than this, some of a GCN processor's four units have none, and each of RDNA's
// has too few to hide its waits.
static bool would_starve(const lamna_target *target, lamna_fragments f, const lamna_tiling *t) {
    return target->pool_kb && blocks_by_room(target, t) * t->teams_m * f.team < 256;
}

static void rank_attentions(const lamna_dispatch *dispatch, const lamna_target *target,
                            ranking *r) {
    // The best first: more queries share each tile of keys.
    static const struct {
        int teams;
        int64_t keys;
    } shapes[] = {{8, 64}, {4, 64}, {8, 32}, {4, 32}, {2, 64}, {2, 32}, {4, 16}, {2, 16}, {1, 16}};
    const int64_t *q = dispatch->operands[0].layout.shape.dims;
    const int64_t keys = dispatch->operands[1].layout.shape.dims[1];
    const lamna_fragments f = lamna_fragments_of(target, dispatch->result.dtype);
    for (size_t i = 0; i < LAMNA_COUNT(shapes); i++) {
        const int64_t even = lamna_ceil_div(keys, lamna_ceil_div(keys, shapes[i].keys));
        lamna_tiling t = {shapes[i].teams * f.m, (int)lamna_ceil_div(even, 16) * 16,
                          shapes[i].teams, 1};
        const int64_t blocks = lamna_ceil_div(q[1], t.m) * q[2] * q[0];
        const bool fills = t.teams_m <= 4 || blocks >= 4 * (int64_t)target->processors;
        t.room = attention_room(f, q[3], t.teams_m, t.n);
        const bool spills = target->registers < 255 && would_spill(f, q[3], &t);
        const int faults = 4 * spills + 2 * would_starve(target, f, &t) + !fills;
        const size_t place = i + (size_t)faults * LAMNA_COUNT(shapes);
        t.cost = (double)place;
        (void)snprintf(t.name, sizeof t.name, "%s %dx%d", f.matrix ? "matrix" : "plain", t.m, t.n);
        bool known = false;
        for (size_t j = 0; j < r->count; j++) known |= strcmp(r->items[j].name, t.name) == 0;
        if (!known && t.teams_m * f.team <= target->most_threads &&
            t.room <= lamna_portable_room_units(target))
            rank(r, &t);
    }
}

size_t lamna_tilings_list(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_tiling out[LAMNA_MOST_TILINGS]) {
    ranking r = {out};
    if (dispatch->op == LAMNA_OP_ATTENTION) rank_attentions(dispatch, target, &r);
    if (lamna_op_is_contraction(dispatch->op)) rank_contractions(dispatch, target, &r);
    return r.count;
}

bool lamna_tiling_choose(const lamna_dispatch *dispatch, const lamna_target *target,
                         lamna_tiling *out) {
    lamna_tiling all[LAMNA_MOST_TILINGS];
    const size_t count = lamna_tilings_list(dispatch, target, all);
    size_t chosen = 0;
    for (size_t i = count; dispatch->schedule && i-- > 0;) {
        if (strstr(all[i].name, dispatch->schedule)) chosen = i;
        if (strcmp(all[i].name, dispatch->schedule) == 0) break;
    }
    if (count) *out = all[chosen];
    return count > 0;
}

// A plan: a graph lowered to dispatches over numbered regions of memory.
#pragma once

#include "graph/graph.h"

enum { LAMNA_ALIGNMENT = 256 }; // of every region's offset from the start of its allocation

typedef enum {
    LAMNA_REGION_ARENA,  // lives within one run of one program; a session's plans share the arena
    LAMNA_REGION_KEPT,   // the plan's own: inputs, outputs, and what a request hands to its steps
    LAMNA_REGION_PACKED, // made from weights alone, and shared by the plans of one network
    LAMNA_REGION_STATE,  // in a block that the caller owns, and may share between plans
    LAMNA_REGION_LENT,   // a port, at whatever address the caller gives for each run
} lamna_region_kind;

typedef struct {
    lamna_region_kind kind;
    size_t bytes;
    size_t offset;      // in the arena, the kept block or the state
    size_t first, last; // of an arena region: the dispatches of its program that span its life
    lamna_stage stage;  // the program that writes it
    lamna_hash hash;    // of a packed region: names its contents
} lamna_region;

// The bytes that it takes of a block, in which each region starts aligned.
size_t lamna_region_span(const lamna_region *region);

// A tensor in a region. Region 0 marks an absent operand.
typedef struct {
    uint32_t region;
    lamna_dtype dtype;
    lamna_layout layout;
    bool packed;  // the bytes are a pack's result, and only the layout's shape means anything
    bool settled; // it was whole before this program began, like the weights in a step
} lamna_operand;

// One op. Only a cache write's result overlaps an operand. Layouts are dense but for these:
//
//   a formula's operands    have the result's shape, with any strides (0 where they broadcast)
//   a matmul's result       may be f32, where the compiler has spelt out attention
//   the result of a map,    has any strides
//     a filter or a warp
//   a matmul's x and w,     are rows at one pitch (lamna_layout_rows)
//     an image bias         (whose pitch may be 0)
//   attention's q, k and v  have any strides but the last, which is 1
//   a cache op's heads      the same
//
// Operands and results may start at any element of their region, within lamna_target.channel_unit.
typedef struct {
    lamna_op op;
    lamna_attributes attributes;
    const lamna_formula *formula;
    lamna_operand result;
    const lamna_operand *operands;
    size_t operand_count;
    const char *name;           // a weight's name, or the scope that the op came from
    const void *data;           // of a constant
    const lamna_custom *custom; // of a custom op
    const char *schedule;       // that tuning found for it; or NULL
    double flops, bytes;        // the least arithmetic and memory traffic that it needs
} lamna_dispatch;

// Its operands LAMNA_X and LAMNA_W.
static inline const lamna_operand *lamna_shortcut_of(const lamna_dispatch *conv, int index) {
    return &conv->operands[LAMNA_SHORTCUT + 2 * index];
}

// Weights and constants are dispatches too, in the load program alone. The runtime uploads them,
// and never asks a back end to run one.
typedef struct {
    lamna_stage stage;
    const lamna_dispatch *dispatches;
    size_t count;
} lamna_program;

// A dense input or output.
typedef struct {
    const char *name;
    lamna_type type;
    uint32_t region;
} lamna_port;

typedef struct {
    lamna_program programs[LAMNA_STAGE_COUNT];
    LAMNA_LIST(lamna_region) regions;
    LAMNA_LIST(lamna_port) ports;
    size_t arena_bytes, kept_bytes, packed_bytes, state_bytes;
    size_t loading_bytes; // the load program has an arena of its own, only while it runs
    lamna_pool pool;
} lamna_plan;

void lamna_plan_free(lamna_plan *plan);
const lamna_port *lamna_plan_port(const lamna_plan *plan, const char *name); // or NULL

static inline bool lamna_dispatch_is_upload(const lamna_dispatch *dispatch) {
    return dispatch->op == LAMNA_OP_WEIGHT || dispatch->op == LAMNA_OP_CONSTANT;
}

// Equal for dispatches that differ only in their regions and offsets, and so can share a kernel.
// How far each operand is aligned, up to 16 bytes, counts as a difference.
lamna_hash lamna_dispatch_signature(const lamna_dispatch *dispatch);

// "conv f16 [2, 64, 64, 320] x [320, 3, 3, 320] +bias +residual"
void lamna_dispatch_describe(const lamna_dispatch *dispatch, lamna_buffer *out);
void lamna_plan_print(const lamna_plan *plan, lamna_buffer *out);

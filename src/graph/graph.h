// A graph: nodes in an order that can run, each with one result.
//
// A graph keeps its first error. Later calls do nothing and return no value, and
// lamna_graph_check() reports the error once. graph/build.h has the calls that models use.
#pragma once

#include "base/buffer.h"
#include "base/hash.h"
#include "graph/custom.h"
#include "graph/op.h"

// A node's index. 0 is no value: an absent operand, or the result of a call that failed.
typedef uint32_t lamna_value;

// How often a value changes, and so which of a plan's three programs computes it.
typedef enum {
    LAMNA_STAGE_LOAD,    // with the weights
    LAMNA_STAGE_REQUEST, // once a request
    LAMNA_STAGE_STEP,    // on every run
    LAMNA_STAGE_COUNT
} lamna_stage;

const char *lamna_stage_name(lamna_stage stage);

typedef struct {
    lamna_op op;
    lamna_stage stage;
    lamna_type type;
    lamna_attributes attributes;
    const lamna_value *operands;
    size_t operand_count;
    const char *name; // an input's or a weight's name; otherwise the scope that made the node
    const lamna_layout *layout;   // of a view, over its operand's elements as if they were dense
    const lamna_formula *formula; // where lamna_op_has_formula()
    const void *data;             // of a constant
    const lamna_custom *custom;   // of a custom op
    lamna_hash hash;              // of the node and all that it reads; equal for equal values
} lamna_node;

typedef struct {
    const char *name;
    lamna_value value;
    lamna_value into; // an input that takes the value at the end of each step, or 0
} lamna_graph_output;

typedef struct {
    LAMNA_LIST(lamna_node *) nodes; // item 0 stands for no value
    LAMNA_LIST(lamna_graph_output) outputs;
    bool staged;       // whether new nodes take the earliest stage they can, or the step
    bool fp8;          // whether the compiler may multiply in fp8 what a norm keeps within bounds
    const char *scope; // "down_blocks.0.resnets.1"
    LAMNA_LIST(const char *) outer_scopes;
    lamna_pool pool;
    lamna_error error;
} lamna_graph;

lamna_graph *lamna_graph_create(lamna_error *err);
void lamna_graph_free(lamna_graph *graph);

// Keeps an error unless one is kept already, and returns no value.
LAMNA_PRINTF(3)
lamna_value lamna_graph_fail(lamna_graph *graph, lamna_code code, const char *format, ...);
bool lamna_graph_check(const lamna_graph *graph, lamna_error *err);

static inline bool lamna_graph_ok(const lamna_graph *graph) {
    return graph->error.code == LAMNA_OK;
}

// Appends a copy of the node and of all it points to, and works out its stage and hash.
// Without a name it takes the scope's.
lamna_value lamna_graph_add(lamna_graph *graph, const lamna_node *node);

// Nodes never move. No value has the type of an f32 scalar, and 1 along any axis.
static inline const lamna_node *lamna_node_of(const lamna_graph *graph, lamna_value value) {
    return graph->nodes.items[value];
}

static inline lamna_shape lamna_shape_of(const lamna_graph *graph, lamna_value value) {
    return lamna_node_of(graph, value)->type.shape;
}

static inline lamna_dtype lamna_dtype_of(const lamna_graph *graph, lamna_value value) {
    return lamna_node_of(graph, value)->type.dtype;
}

static inline bool lamna_has_type(const lamna_graph *graph, lamna_value value, lamna_dtype dtype,
                                  lamna_shape shape) {
    return lamna_dtype_of(graph, value) == dtype &&
           lamna_shape_equal(lamna_shape_of(graph, value), shape);
}

int64_t lamna_dim(const lamna_graph *graph, lamna_value value, int axis); // negative: from the end

// Scopes nest, joined by dots. They name weights, and label dispatches in dumps and profiles.
LAMNA_PRINTF(2) void lamna_scope_push(lamna_graph *graph, const char *format, ...);
void lamna_scope_pop(lamna_graph *graph);
// "scope.name", owned by the graph; "" once the graph has failed.
const char *lamna_scoped(lamna_graph *graph, const char *name);

// The text form: a line for each node.
void lamna_graph_print(const lamna_graph *graph, lamna_buffer *out);

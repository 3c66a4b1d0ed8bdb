// How a pass works: it copies a graph node by node, and a rule may put something else in a node's
// place. Nodes that no output needs are left behind.
#pragma once

#include "graph/build.h"
#include "target/target.h"

typedef struct lamna_rewrite lamna_rewrite;

// `node` is node `old` with its operands already in the new graph. Returns the value that stands
// for it there, or 0 to have it copied as it is.
typedef lamna_value lamna_rule(lamna_rewrite *r, lamna_value old, const lamna_node *node);

struct lamna_rewrite {
    const lamna_graph *from;
    lamna_graph *to;
    const lamna_target *target;
    lamna_rule *rule;
    lamna_value *moved; // by old value: its new one, once it has moved
    uint32_t *readers;  // by old value: how many live nodes and outputs read it
    void *state;        // the pass's own
};

// Moves the whole graph by one rule. A failure is kept in r->to.
void lamna_rewrite_run(lamna_rewrite *r, lamna_rule *rule);

// Moves a value ahead of its turn.
lamna_value lamna_rewrite_pull(lamna_rewrite *r, lamna_value old);

// Counts each value's readers; inputs count as read, since they stay ports. The caller frees it.
uint32_t *lamna_count_readers(const lamna_graph *graph, lamna_error *err);

// The passes' steps. Each fills r->to from r->from.
void lamna_share_equals(lamna_rewrite *r);
void lamna_merge_siblings(lamna_rewrite *r);
void lamna_simplify_forms(lamna_rewrite *r);
void lamna_spell_out_attention(lamna_rewrite *r);
void lamna_reform_convolutions(lamna_rewrite *r);
void lamna_join_pictures(lamna_rewrite *r);
void lamna_pad_channels(lamna_rewrite *r);
void lamna_fuse_epilogues(lamna_rewrite *r);
void lamna_narrow_to_fp8(lamna_rewrite *r);
void lamna_fold_layer_norms(lamna_rewrite *r);
void lamna_attend_in_matmuls(lamna_rewrite *r);
void lamna_take_shortcuts(lamna_rewrite *r);
void lamna_fuse_formulas(lamna_rewrite *r);
void lamna_pass_moments_on(lamna_rewrite *r);
void lamna_arrange_operands(lamna_rewrite *r);
void lamna_share_packs(lamna_rewrite *r);

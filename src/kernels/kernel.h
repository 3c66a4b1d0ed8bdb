// GPU kernels, printed from templates for one dispatch and one target.
#pragma once

#include "compile/plan.h"
#include "target/target.h"

enum {
    LAMNA_KERNEL_OPERANDS = LAMNA_MAX_OWN_OPERANDS + LAMNA_MAX_FORMULA_OPERANDS,
    LAMNA_KERNEL_NUMBERS = 16
};

// Every kernel's first parameter. The twin of Arguments in cuda/prelude.cu.
typedef struct {
    uint64_t result;
    uint64_t workspace; // target.workspace_bytes, free for any use within a dispatch
    uint64_t counters;  // LAMNA_KERNEL_COUNTERS zeroed words, which a kernel leaves zeroed
    uint64_t upcoming;  // weights that will be needed next, for a kernel that can prefetch
    uint64_t operands[LAMNA_KERNEL_OPERANDS];
    int32_t numbers[LAMNA_KERNEL_NUMBERS];
    uint32_t upcoming_bytes;
    float scale;
} lamna_kernel_arguments;

enum { LAMNA_KERNEL_COUNTERS = 1 << 14 };

// Source text, and how to launch it. It starts as {0}; release `source` when done with it.
typedef struct {
    const char *name; // of its entry point
    lamna_buffer source;
    uint32_t grid[3], threads, shared_bytes;
    int32_t numbers[LAMNA_KERNEL_NUMBERS];
    char schedule[48]; // in words, where there was a choice
} lamna_kernel;

// Writes a source to "DUMP.NAME-HASH.EXTENSION", unless `dump` is NULL.
bool lamna_kernel_dump(const lamna_buffer *source, const char *name, const char *extension,
                       const char *dump, lamna_error *err);

// Any dispatch, for a target that has nothing but the portable kernels. They run in order, and the
// names of those that it does not need stay NULL.
enum { LAMNA_MOST_KERNELS = 2 };
bool lamna_print_portable(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_kernel kernels[LAMNA_MOST_KERNELS], lamna_error *err);

// The portable matmul, convolution and attention.
bool lamna_print_tiles(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2], lamna_error *err);

// Ops that are bound by memory: formulas, reductions, norms, gathers and upsamples. Most take one
// kernel; the second's name stays NULL.
bool lamna_print_streaming(const lamna_dispatch *dispatch, const lamna_target *target,
                           lamna_kernel kernels[2], lamna_error *err);

// The ops on pictures, and the maps that read or write RGB pixels.
bool lamna_pixels_apply(const lamna_dispatch *dispatch);
void lamna_print_pixels(const lamna_dispatch *dispatch, const lamna_target *target,
                        lamna_kernel kernels[2]);

// What language models need: matmuls of one row, quantised weights, and the cache's ops. Returns
// false, and prints nothing, for any other dispatch.
bool lamna_print_decoding(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_kernel *kernel);

// Attention in one kernel.
bool lamna_flash_applies(const lamna_dispatch *dispatch, const lamna_target *target);
void lamna_print_flash(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel *kernel);

// Attention as two matmuls has this between them: from f32 logits (operand 0) to weights in the
// dispatch's dtype, times LAMNA_SOFTMAX_LIFT. Rows of both are `pitch` apart. The caller sets the
// grid to (rows, heads), and numbers[0] to the first row's query.
enum { LAMNA_SOFTMAX_LIFT = 1024 };
void lamna_print_softmax(const lamna_dispatch *dispatch, int64_t pitch, lamna_kernel *kernel);

// How a contraction is cut up on Hopper.
typedef struct lamna_hopper_schedule {
    int tile_m;  // 64, 128 or 256 rows
    int tile_n;  // 32 to 256 rows of weights, in steps of 32
    int cluster; // 1, or 2 blocks that share their weights
    int splits;  // blocks that share a tile's channels
} lamna_hopper_schedule;

bool lamna_wgmma_applies(const lamna_dispatch *dispatch, const lamna_target *target);
bool lamna_schedule_fits(lamna_hopper_schedule schedule, const lamna_dispatch *dispatch,
                         const lamna_target *target);
// The one that a cost model expects to be fastest.
lamna_hopper_schedule lamna_schedule_choose(const lamna_dispatch *dispatch,
                                            const lamna_target *target);

// The kernel takes four tensor maps after its arguments. Those of x, in boxes of tile_m rows or
// windows, and of the weights, in boxes of tile_n rows (half as many if gated or in a cluster), are
// LAMNA_STEP_BYTES wide. Those of the result and the residual have boxes of 16 rows by
// LAMNA_BOX_BYTES; where the result is doubled, each of its rows is two pixels.
enum { LAMNA_STEP_BYTES = 128, LAMNA_BOX_BYTES = 64 };
void lamna_print_wgmma(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_hopper_schedule schedule, lamna_kernel *kernel);

// Hopper's attention. Its kernel takes tensor maps of q, k and v, in boxes of one head that are
// LAMNA_STEP_BYTES wide, and have as many rows as lamna_wgmma_attention_box() gives.
bool lamna_wgmma_attention_applies(const lamna_dispatch *dispatch, const lamna_target *target);
int64_t lamna_wgmma_attention_box(const lamna_dispatch *dispatch, int operand);
void lamna_print_wgmma_attention(const lamna_dispatch *dispatch, const lamna_target *target,
                                 lamna_kernel *kernel);

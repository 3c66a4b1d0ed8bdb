// What the compiler needs to know about a chip.
#pragma once

#include "graph/op.h"

// What may join a contraction, besides its bias.
typedef enum {
    LAMNA_JOIN_SCALE = 1 << 0,
    LAMNA_JOIN_IMAGE_BIAS = 1 << 1,
    LAMNA_JOIN_ACTIVATION = 1 << 2,
    LAMNA_JOIN_GATE = 1 << 3,
    LAMNA_JOIN_RESIDUAL = 1 << 4,
    LAMNA_JOIN_ALL = (1 << 5) - 1,
} lamna_epilogues;

// The language of a GPU's kernels.
typedef enum { LAMNA_DIALECT_CUDA, LAMNA_DIALECT_GLSL, LAMNA_DIALECT_HIP } lamna_dialect;

enum { LAMNA_VULKAN_OPERANDS = 14 }; // that fit in the least room for push constants

// What a subgroup multiplies in one instruction: f16 [m, k] by [k, n], into f32. 0: it has no such
// unit.
typedef struct {
    int m, n, k;
    bool bf16; // as well
} lamna_matrix_unit;

typedef struct lamna_target {
    char name[32];          // "sm_90", "gfx1100", "avx512"
    int generation;         // NVIDIA's compute capability, times ten
    int processors;         // cores or multiprocessors
    size_t shared_bytes;    // on-chip memory that one block of a GPU kernel may take
    size_t workspace_bytes; // of device memory that any one dispatch may use while it runs
    bool has_bf16;
    bool fuses_pictures; // it takes the ops of compile/pictures.h
    bool has_canny;      // it takes that one of them, at any size
    bool has_fp8;
    bool has_wgmma; // Hopper's matrix instructions and its copy engine
    const struct lamna_hopper_schedule
        *schedule; // taken wherever it fits, to test or time it; or NULL

    // Of a GPU.
    lamna_dialect dialect;
    lamna_matrix_unit matrix;
    int subgroup;     // lanes that are sure to run together
    int most_threads; // of a block
    int registers;    // that a thread can have without much loss
    int pool_kb;  // of shared memory, for all the blocks on a processor; 0 where it is not known
    bool has_f16; // conversions to it round to nearest even
    bool in_step; // a subgroup is one vector of a CPU, whose lanes need not wait for each other

    // Limits, where they are not 0.
    size_t largest_block; // of memory: a multiple of 256
    int most_operands;    // of a dispatch
    int deepest_head;     // beyond which attention is spelt out as matmuls

    // What may join a matmul or conv that has weights of this type. NULL: everything.
    unsigned (*epilogues)(const struct lamna_target *target, lamna_op op, lamna_type weights);

    // A convolution's channel counts are padded with zeros to a multiple of this, and where
    // rows have such a length, contractions and attention get them at such offsets. 0: neither.
    int channel_unit;

    // The most rows of x that a matmul by quantised weights takes; with more, the weights are
    // unpacked first. 0: any number.
    int quantised_rows;
    bool uniform_floats; // weights that are narrower floats than x must be widened as they load

    // The bytes that a contraction's weights take in the target's own layout, or 0 where it reads
    // them as they are. `attributes` holds stride, pad, gated and mixed alone, so that plans of
    // every size share the packed weights. A mixed gather's table is packed too. NULL: always 0.
    size_t (*pack)(const struct lamna_target *target, lamna_type weights,
                   const lamna_attributes *attributes);
} lamna_target;

// A GPU that runs the portable kernels alone, with what is safe to assume of any.
lamna_target lamna_target_portable(lamna_dialect dialect, int processors);

lamna_target lamna_target_nvidia(int generation, int processors, size_t shared_bytes,
                                 size_t memory_bytes);

// For a machine without cuBLAS and cuDNN.
void lamna_target_forgo_libraries(lamna_target *target);

// Whether wgmma can take a contraction that has weights of this type.
bool lamna_target_has_wgmma(const lamna_target *target, lamna_type weights);
// Whether wgmma has a kernel for these heads, although they are too deep for its usual one.
bool lamna_target_attends_deeply(const lamna_target *target, lamna_type queries);
// Whether a contraction's window, if it has one, is within the copy engine's limits.
bool lamna_wgmma_takes_window(lamna_op op, const lamna_attributes *attributes, lamna_shape weights);

// A GPU's packed row of quantised weights, in bytes: the low bits of all its codes, then their high
// bits, the blocks' scales with their floors, and the groups' factors.
typedef struct {
    int64_t high_at, scales_at, factors_at, bytes;
} lamna_row_layout;

lamna_row_layout lamna_row_layout_of(lamna_dtype dtype, int64_t depth);
// A target's `pack`: such rows, and floats as they are.
size_t lamna_pack_rows(const lamna_target *target, lamna_type weights,
                       const lamna_attributes *attributes);

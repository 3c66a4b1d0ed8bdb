// NVIDIA's chips, from Turing on.
#include "target/target.h"

#include <stdio.h>

enum { VECTOR = 8 }; // halves in the 16 bytes that the matrix units' loads move

bool lamna_target_has_wgmma(const lamna_target *target, lamna_type weights) {
    return target->has_wgmma && lamna_dtype_size(weights.dtype) == 2 &&
           weights.shape.dims[0] % VECTOR == 0 && lamna_shape_dim(weights.shape, -1) % VECTOR == 0;
}

bool lamna_target_attends_deeply(const lamna_target *target, lamna_type queries) {
    const int64_t *dims = queries.shape.dims;
    return target->has_wgmma && lamna_dtype_size(queries.dtype) == 2 && dims[3] == 512 &&
           dims[0] <= UINT16_MAX && dims[2] <= UINT16_MAX;
}

bool lamna_wgmma_takes_window(lamna_op op, const lamna_attributes *attributes,
                              lamna_shape weights) {
    return op == LAMNA_OP_MATMUL || (attributes->stride <= 8 && attributes->pad <= 64 &&
                                     weights.dims[1] <= 64 && weights.dims[2] <= 64);
}

// The libraries cannot gate. What else they leave undone, one more kernel finishes in place.
static unsigned epilogues(const lamna_target *target, lamna_op op, lamna_type weights) {
    bool gates = op == LAMNA_OP_MATMUL && lamna_target_has_wgmma(target, weights) &&
                 weights.shape.dims[0] / 2 % VECTOR == 0;
    return gates ? LAMNA_JOIN_ALL : LAMNA_JOIN_ALL & ~LAMNA_JOIN_GATE;
}

lamna_target lamna_target_nvidia(int generation, int processors, size_t shared_bytes,
                                 size_t memory_bytes) {
    const size_t most_workspace = (size_t)256 << 20;
    lamna_target target = {
        .generation = generation,
        .processors = processors,
        .shared_bytes = shared_bytes,
        .workspace_bytes = memory_bytes / 64 < most_workspace ? most_workspace / 4 : most_workspace,
        .has_bf16 = generation >= 80,
        .fuses_pictures = generation >= 80,
        .has_fp8 = generation == 90,
        .has_wgmma = generation == 90,
        .dialect = LAMNA_DIALECT_CUDA,
        .matrix = {16, 16, 16, .bf16 = generation >= 80},
        .subgroup = 32,
        .most_threads = 1024,
        .registers = 255,
        .has_f16 = true,
        .epilogues = epilogues,
        .channel_unit = VECTOR,
        .quantised_rows = 1,
        .uniform_floats = true,
        .pack = lamna_pack_rows,
    };
    (void)snprintf(target.name, sizeof target.name, "sm_%d%s", generation,
                   target.has_wgmma ? "a" : "");
    return target;
}

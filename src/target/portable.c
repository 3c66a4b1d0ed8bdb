// GPUs that run the portable kernels.
#include "target/target.h"

enum { DEEPEST_HEAD = 160 }; // a team keeps its results in registers

lamna_target lamna_target_portable(lamna_dialect dialect, int processors) {
    return (lamna_target){
        .processors = processors,
        .shared_bytes = 32 << 10,
        .workspace_bytes = 64 << 20,
        .has_bf16 = true,
        .dialect = dialect,
        .subgroup = 8,
        .most_threads = 256,
        .registers = 128,
        .deepest_head = DEEPEST_HEAD,
        .channel_unit = 8,
        .quantised_rows = 1,
        .uniform_floats = true,
    };
}

void lamna_target_forgo_libraries(lamna_target *target) {
    target->epilogues = NULL;
    target->deepest_head = DEEPEST_HEAD;
}

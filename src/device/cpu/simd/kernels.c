#include "device/cpu/simd/kernels.h"

#define TEXT(word) #word
#define TEXT_OF(macro) TEXT(macro)

static const lamna_cpu_kernel *choose(const lamna_dispatch *dispatch) {
    static const lamna_cpu_kernel *const kernels[LAMNA_OP_COUNT] = {
        [LAMNA_OP_MAP] = &map_kernel,
        [LAMNA_OP_FILTER] = &filter_kernel,
        [LAMNA_OP_WARP] = &warp_kernel,
        [LAMNA_OP_CANNY] = &canny_kernel,
        [LAMNA_OP_FLOOD] = &lamna_cpu_flood,
        [LAMNA_OP_CUSTOM] = &lamna_cpu_custom,
        [LAMNA_OP_SUM] = &reduce_kernel,
        [LAMNA_OP_MAXIMUM] = &reduce_kernel,
        [LAMNA_OP_LAYER_NORM] = &layer_norm_kernel,
        [LAMNA_OP_GROUP_NORM] = &group_norm_kernel,
        [LAMNA_OP_GATHER] = &lamna_cpu_gather,
        [LAMNA_OP_UPSAMPLE] = &lamna_cpu_upsample,
        [LAMNA_OP_MATMUL] = &direct_kernel,
        [LAMNA_OP_CONV] = &direct_kernel,
        [LAMNA_OP_ATTENTION] = &attention_kernel,
        [LAMNA_OP_CACHE_WRITE] = &cache_write_kernel,
        [LAMNA_OP_CACHE_ATTENTION] = &cache_attention_kernel,
        [LAMNA_OP_PACK] = &pack_kernel,
    };
    if (dispatch->op == LAMNA_OP_GATHER && dispatch->attributes.mixed) return &packed_gather_kernel;
    if (lamna_dtype_is_quantised(dispatch->result.dtype)) return &quantised_pack_kernel;
    if (dispatch->op == LAMNA_OP_MATMUL &&
        lamna_dtype_is_quantised(dispatch->operands[LAMNA_W].dtype))
        return &quantised_kernel;
    if (matvec_suits(dispatch)) return &matvec_kernel;
    return winograd_suits(dispatch) ? &winograd_kernel : kernels[dispatch->op];
}

const lamna_cpu_isa ISA_NAME(isa) = {TEXT_OF(LAMNA_ISA), choose, packed_bytes};

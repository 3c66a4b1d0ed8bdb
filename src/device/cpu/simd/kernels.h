// The kernels of this compilation's instruction set.
#pragma once

#include "device/cpu/kernel.h"
#include "device/cpu/simd/vector.h"

#define map_kernel ISA_NAME(map)
#define reduce_kernel ISA_NAME(reduce)
#define layer_norm_kernel ISA_NAME(layer_norm)
#define group_norm_kernel ISA_NAME(group_norm)
#define pack_kernel ISA_NAME(pack)
#define direct_kernel ISA_NAME(direct)
#define winograd_kernel ISA_NAME(winograd)
#define attention_kernel ISA_NAME(attention)
extern const lamna_cpu_kernel map_kernel, reduce_kernel, layer_norm_kernel, group_norm_kernel,
    pack_kernel, direct_kernel, winograd_kernel, attention_kernel;

// For language models.
#define matvec_kernel ISA_NAME(matvec)
#define quantised_kernel ISA_NAME(quantised)
#define quantised_pack_kernel ISA_NAME(quantised_pack)
#define packed_gather_kernel ISA_NAME(packed_gather)
#define cache_write_kernel ISA_NAME(cache_write)
#define cache_attention_kernel ISA_NAME(cache_attention)
extern const lamna_cpu_kernel matvec_kernel, quantised_kernel, quantised_pack_kernel,
    packed_gather_kernel, cache_write_kernel, cache_attention_kernel;

#define matvec_suits ISA_NAME(matvec_suits)
bool matvec_suits(const lamna_dispatch *dispatch);

#define quantised_bytes ISA_NAME(quantised_bytes)
size_t quantised_bytes(lamna_type weights);

#define filter_kernel ISA_NAME(filter)
#define warp_kernel ISA_NAME(warp)
#define canny_kernel ISA_NAME(canny)
extern const lamna_cpu_kernel filter_kernel, warp_kernel, canny_kernel;

#define winograd_suits ISA_NAME(winograd_suits)
bool winograd_suits(const lamna_dispatch *dispatch);

#define packed_bytes ISA_NAME(packed_bytes)
size_t packed_bytes(lamna_type weights, const lamna_attributes *attributes);

// Blocks that start together load together and then compute together, which would leave the memory
// idle half the time. So after asking for its own pixels, a block sends the second cache for
// the source's share of the block that is AHEAD places on: the one that will take its place.
INLINE void read_ahead(const void *source, u64 bytes) {
#if __CUDA_ARCH__ >= 900 && AHEAD
    const u32 share = bytes / GRID / 16 * 16, block = blockIdx.x + AHEAD;
    if (threadIdx.x == 0 && block < GRID && share)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const u8 *)source +
                                                                        (u64)block * share),
                     "r"(share));
#endif
}

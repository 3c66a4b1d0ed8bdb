// Sends the second cache for one block's share of a source.
INLINE void read_share(const void *source, u64 bytes, u32 block) {
#if __CUDA_ARCH__ >= 900 && AHEAD
    const u32 share = bytes / GRID / 16 * 16;
    if (threadIdx.x == 0 && block < GRID && share)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const u8 *)source +
                                                                        (u64)block * share),
                     "r"(share));
#endif
}

// Blocks that start together load together and then compute together, which would leave the memory
// idle half the time. So after asking for its own pixels, a block asks for the share of the block
// that is AHEAD places on, which will soon start.
INLINE void read_ahead(const void *source, u64 bytes) {
    read_share(source, bytes, blockIdx.x + AHEAD);
}

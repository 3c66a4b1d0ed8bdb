// Hopper's asynchronous units: barriers in shared memory, the tensor copy engine, and wgmma.

struct alignas(64) TensorMap {
    u64 opaque[16];
};

INLINE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Arrives, and makes the phase wait for that many bytes too.
INLINE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// At the same barrier in another block of the cluster.
INLINE void barrier_arrive(u32 barrier, int block) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "  mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(block)
                 : "memory");
}

INLINE void barrier_wait(u32 barrier, int phase) {
    asm volatile(
        "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra AGAIN; }" ::"r"(barrier),
        "r"(phase)
        : "memory");
}

INLINE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
}

INLINE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// A place in a ring of STAGES buffers, and the parity of the lap.
struct Ring {
    int stage = 0, phase = 0;
    INLINE void advance() {
        if (++stage == STAGES) stage = 0, phase ^= 1;
    }
};

INLINE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define TENSOR_COPY "cp.async.bulk.tensor."
#define TO_SHARED ".shared::cluster.global"
#define ON_BARRIER ".mbarrier::complete_tx::bytes"

INLINE void copy_tile(u32 to, const TensorMap &map, u32 barrier, int column, int row) {
    asm volatile(TENSOR_COPY "2d" TO_SHARED ON_BARRIER " [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(column), "r"(row)
                 : "memory");
}

// To the same place, and the same barrier, in both blocks of a cluster.
INLINE void copy_tile_to_pair(u32 to, const TensorMap &map, u32 barrier, int column, int row) {
    asm volatile(TENSOR_COPY "2d" TO_SHARED ON_BARRIER ".multicast::cluster"
                             " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(column), "r"(row), "h"((u16)3)
                 : "memory");
}

// From a tensor of [batch, row, head, column].
INLINE void copy_head(u32 to, const TensorMap &map, u32 barrier, int column, int head, int row,
                      int batch) {
    asm volatile(TENSOR_COPY "4d" TO_SHARED ON_BARRIER
                             " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(column), "r"(head), "r"(row), "r"(batch)
                 : "memory");
}

INLINE void copy_head_to_pair(u32 to, const TensorMap &map, u32 barrier, int column, int head,
                              int row, int batch) {
    asm volatile(TENSOR_COPY "4d" TO_SHARED ON_BARRIER ".multicast::cluster"
                             " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(column), "r"(head), "r"(row), "r"(batch), "h"((u16)3)
                 : "memory");
}

// One tap of a run of convolution windows, the first of which has its corner at (x, y).
INLINE void copy_windows(u32 to, const TensorMap &map, u32 barrier, int channel, int x, int y,
                         int image, int tap_x, int tap_y) {
    asm volatile(TENSOR_COPY "4d" TO_SHARED ".im2col" ON_BARRIER
                             " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"((u16)tap_x),
                 "h"((u16)tap_y)
                 : "memory");
}

// Every thread that wrote a tile publishes it before one of them stores it.
INLINE void publish_tile() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// What lies outside the tensor is dropped.
INLINE void store_tile(const TensorMap &map, u32 from, int column, int row) {
    asm volatile(TENSOR_COPY "2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
                 "r"(from), "r"(column), "r"(row)
                 : "memory");
}

// Waits until this thread's stores have read their shared memory.
INLINE void await_stores() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Four 8×8 matrices between fragments and shared memory. Each lane gives the address of one row.
INLINE void load_matrices(u32 (&r)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

INLINE void store_matrices(u32 row, const u32 (&r)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
}

INLINE void load_shared(u32 (&r)[4], u32 at) {
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(at)
                 : "memory");
}

INLINE void store_shared(u32 at, u16 bits) {
    asm volatile("st.shared.u16 [%0], %1;" ::"r"(at), "h"(bits) : "memory");
}

// Pulls this thread's share of the next kernel's weights into L2, while memory would be idle.
INLINE void prefetch_upcoming(const Arguments &a, u32 share, u32 shares) {
    constexpr u32 PIECE = 4096;
    for (u32 at = share * PIECE; at + PIECE <= a.upcoming_bytes; at += shares * PIECE)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(a.upcoming + at),
                     "n"(PIECE));
}

// Describes to wgmma a tile with rows of 128 bytes, swizzled as the copy engine leaves them. Where
// a transposed operand is wider than that, its panels are `panel_bytes` apart. Adding 1 to a
// descriptor moves it by 16 bytes.
INLINE u64 tile_descriptor(u32 address, u32 panel_bytes = 16) {
    return (address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16 | (u64)(1024 >> 4) << 32 |
           (u64)1 << 62;
}

INLINE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
INLINE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of these registers across a wgmma_wait().
template <int N> INLINE void pin(float (&registers)[N]) {
    UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int N> INLINE void pin(u32 (&fragments)[N][4]) {
    UNROLL for (int i = 0; i < 4 * N; i++) asm volatile("" : "+r"(fragments[i / 4][i % 4]));
}

template <int REGISTERS> INLINE void give_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> INLINE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// A group norm over images of PIXELS pixels and CHANNELS channels of T, the first LEFT of which
// come from one operand and the rest from another.
//
// A block takes SPAN channels (whole groups) of one chunk of CHUNK pixels. One kernel MEASURES each
// chunk and a second APPLIES the merged moments; with a single chunk, one kernel does both. Moments
// are merged as means and squared deviations, so a mean that dwarfs the spread costs no accuracy.
// Operands that are MEASURED have moments behind them, which stand in for their pixels.

constexpr int COLUMNS = SPAN / V, LINES = THREADS / COLUMNS; // a thread keeps to one column
constexpr int GROUP = CHANNELS / GROUPS, OWN_GROUPS = SPAN / GROUP;
constexpr int CHUNKS = (PIXELS + CHUNK - 1) / CHUNK;
constexpr int BATCH = 4; // loads in flight

struct Part {
    float count, mean, squares;
};

// From sums of offsets from a pivot, and of their squares.
INLINE Part about(float pivot, float count, float sum, float squares) {
    const float shift = __fdividef(sum, fmaxf(count, 1));
    return {count, pivot + shift, fn_relu(squares - shift * sum)};
}

constexpr int power_of_two_within(int most) {
    return most < 2 ? 1 : 2 * power_of_two_within(most / 2);
}

// Merges the PARTS parts of each of WHOLES wholes, and gives each whole to one thread.
template <int WHOLES, int PARTS, class Read, class Write>
INLINE void merge(Read read, Write write) {
    constexpr int LANES = power_of_two_within(THREADS / WHOLES < 32 ? THREADS / WHOLES : 32);
    constexpr int AT_ONCE = THREADS / LANES;
    for (int first = 0; first < WHOLES; first += AT_ONCE) {
        const int lane = threadIdx.x % LANES, wanted = first + threadIdx.x / LANES;
        const int whole = min(wanted, WHOLES - 1); // spare threads still shuffle
        const float pivot = read(whole, 0).mean;
        float count = 0, sum = 0, squares = 0;
#pragma unroll 8
        for (int i = lane; i < PARTS; i += LANES) {
            const Part part = read(whole, i);
            const float offset = part.mean - pivot;
            count += part.count;
            sum += part.count * offset;
            squares += part.squares + part.count * offset * offset;
        }
        count = across<LANES, fn_add>(count);
        sum = across<LANES, fn_add>(sum);
        squares = across<LANES, fn_add>(squares);
        if (lane == 0 && wanted < WHOLES) write(whole, about(pivot, count, sum, squares));
    }
}

INLINE int chunk_pixels(int chunk) {
    return min(CHUNK, PIXELS - chunk * CHUNK);
}

// How many of a chunk's pixels fall to a line of threads.
INLINE int line_pixels(int line) {
    return line < LINES ? (chunk_pixels(blockIdx.y) - line + LINES - 1) / LINES : 0;
}

// Merges the moments that contraction_epilogue.cu left, of BANDS bands of this block's image.
template <int BANDS, class Write> INLINE void gather(const Arguments &a, int first, Write write) {
    constexpr int PAIRS = (GROUP + 1) / 2, IMAGE_BANDS = PIXELS / 64;
    const auto read = [&](int group, int i) {
        const int band = first + i / PAIRS, c = blockIdx.x * SPAN + group * GROUP + i % PAIRS * 2;
        const bool left = c < LEFT;
        const int pitch = left ? LEFT : CHANNELS - LEFT;
        const T *end = (const T *)a.operands[left ? 0 : 1] + (i64)gridDim.z * PIXELS * pitch;
        const float *row = (const float *)end +
                           (i64)(blockIdx.z * IMAGE_BANDS + min(band, IMAGE_BANDS - 1)) * pitch;
        const float2 sums = *(const float2 *)(row + (left ? c : c - LEFT));
        return band < IMAGE_BANDS ? about(0, 2 * 64, sums.x, sums.y) : Part{};
    };
    merge<OWN_GROUPS, BANDS * PAIRS>(read, write);
}

KERNEL(THREADS, RESIDENT)(const __grid_constant__ Arguments a) {
    const int line = threadIdx.x / COLUMNS, own = threadIdx.x % COLUMNS * V;
    const int channel = blockIdx.x * SPAN + own, count = line_pixels(line);
    const Index row = (Index)blockIdx.z * PIXELS + blockIdx.y * CHUNK + line;
    const bool left = channel < LEFT;
    const int pitch = left ? LEFT : CHANNELS - LEFT;
    const T *x =
        (const T *)a.operands[left ? 0 : 1] + row * pitch + (left ? channel : channel - LEFT);
    const auto pixel = [&](int i) { return load<V>(x + (Index)i * LINES * pitch); };
    float2 *chunks =
        (float2 *)a.workspace + (blockIdx.z * GROUPS + blockIdx.x * OWN_GROUPS) * CHUNKS;

    __shared__ float2 scales[OWN_GROUPS];
    const auto conclude = [&](int group, Part all) {
        scales[group] = make_float2(all.mean, rsqrtf(all.squares / all.count + EPSILON));
    };
    const auto hand_over = [&](int group, Part all) {
        chunks[group * CHUNKS + blockIdx.y] = make_float2(all.mean, all.squares);
    };
    Operands operands;
    if (APPLIES && BY_COLUMN && SETTLED) operands = fetch(a, 0, channel);
    follow_previous();

#if MEASURES && MEASURED
    if (!APPLIES) gather<CHUNK / 64>(a, blockIdx.y * (CHUNK / 64), hand_over);
#elif MEASURES
    __shared__ float2 threads[LINES][SPAN + 1];
    __shared__ Part channels[SPAN];
    float pivot[V] = {}, sum[V] = {}, squares[V] = {};
    for (int first = 0; first < count; first += 2 * BATCH) {
        Vector<T, V> batch[2 * BATCH];
        UNROLL for (int i = 0; i < 2 * BATCH; i++) batch[i] = pixel(min(first + i, count - 1));
        UNROLL for (int v = 0; v < V; v++) {
            if (first == 0) pivot[v] = widen(batch[0].at[v]);
            UNROLL for (int i = 0; i < 2 * BATCH; i++) {
                const float offset = first + i < count ? widen(batch[i].at[v]) - pivot[v] : 0;
                sum[v] += offset;
                squares[v] += offset * offset;
            }
        }
    }
    UNROLL for (int v = 0; line < LINES && v < V; v++) {
        const Part part = about(pivot[v], count, sum[v], squares[v]);
        threads[line][own + v] = make_float2(part.mean, part.squares);
    }
    __syncthreads();
    merge<SPAN, LINES>(
        [&](int c, int i) {
            return Part{(float)line_pixels(i), threads[i][c].x, threads[i][c].y};
        },
        [&](int c, Part all) { channels[c] = all; });
    __syncthreads();
    merge<OWN_GROUPS, GROUP>([&](int group, int i) { return channels[group * GROUP + i]; },
                             [&](int group, Part all) {
                                 if (APPLIES)
                                     conclude(group, all);
                                 else
                                     hand_over(group, all);
                             });
#endif

#if APPLIES
    // Backwards, since what was measured last is still in the cache. The first loads are under way
    // while the moments merge.
    Vector<T, V> batch[BATCH];
    const auto refill = [&](int last) {
        UNROLL for (int i = 0; i < BATCH; i++) if (last - i >= 0) batch[i] = pixel(last - i);
    };
    refill(count - 1);
    if (BY_COLUMN && !SETTLED) operands = fetch(a, 0, channel);
    if (MEASURES && MEASURED) gather<PIXELS / 64>(a, 0, conclude);
    if (!MEASURES)
        merge<OWN_GROUPS, CHUNKS>(
            [&](int group, int i) {
                const float2 moments = chunks[group * CHUNKS + i];
                return Part{(float)chunk_pixels(i) * GROUP, moments.x, moments.y};
            },
            conclude);
    __syncthreads();

    float2 scale[V];
    UNROLL for (int v = 0; v < V; v++) scale[v] = scales[(own + v) / GROUP];
    for (int last = count - 1; last >= 0; last -= BATCH) {
        Vector<T, V> ready[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) ready[i] = batch[i];
        refill(last - BATCH);
        UNROLL for (int i = 0; i < BATCH; i++) {
            if (last - i < 0) break;
            float it[V];
            UNROLL for (int v = 0; v < V; v++) it[v] =
                (widen(ready[i].at[v]) - scale[v].x) * scale[v].y;
            const Index at = row + (Index)(last - i) * LINES;
            finish(a, at, channel, BY_COLUMN ? operands : fetch(a, at, channel), it);
        }
    }
#endif
}

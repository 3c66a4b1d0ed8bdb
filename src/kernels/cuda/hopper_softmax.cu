// What Hopper's attention kernels do with the scores of KEYS keys, TILE at a time.

constexpr int TILES = (KEYS + TILE - 1) / TILE;

// A running softmax for a thread's two rows: lane / 4 and 8 more.
struct Softmax {
    float level[2] = {-infinity(), -infinity()}, total[2] = {}; // logits count in powers of two

    // A row's level rises only when a weight would pass 2^8, so that most tiles rescale nothing.
    template <int N, class Turns>
    INLINE void take(float (&scores)[TILE / 2], u32 (&weights)[TILE / 16][4], float (&out)[N],
                     float scale, int tile, Turns turns) {
        if (KEYS % TILE && tile == TILES - 1)
            UNROLL for (int i = 0; i < TILE / 2; i++) if (i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 >=
                                                          KEYS % TILE) scores[i] = -infinity();
        float highest[2];
        UNROLL for (int half = 0; half < 2; half++) {
            float best[2] = {scores[half * 2], scores[half * 2 + 1]};
            UNROLL for (int i = 2; i < TILE / 4; i++) best[i % 2] =
                fmaxf(best[i % 2], scores[i / 2 * 4 + half * 2 + i % 2]);
            highest[half] = fmaxf(best[0], best[1]) * scale;
        }
        if (TILES == 1 || __any_sync(~0u, fmaxf(highest[0] - level[0], highest[1] - level[1]) > 8))
            UNROLL for (int half = 0; half < 2; half++) {
                const float risen = fmaxf(level[half], across<4, fn_max>(highest[half]));
                const float fade = exp2_fast(level[half] - risen);
                level[half] = risen;
                total[half] *= fade;
                UNROLL for (int i = 0; i < N / 2; i++) out[i / 2 * 4 + half * 2 + i % 2] *= fade;
            }
        turns.await();
        pin(scores);
        UNROLL for (int i = 0; i < TILE / 2; i++) {
            if (i == TILE / 4) turns.pass(tile, total[0] + total[1]);
            scores[i] = exp2_fast(scores[i] * scale - level[i / 2 % 2]);
            total[i / 2 % 2] += scores[i];
        }
        UNROLL for (int i = 0; i < TILE / 4; i++) weights[i / 4][i % 4] =
            pair(T(), scores[2 * i], scores[2 * i + 1]);
        pin(weights);
    }
};

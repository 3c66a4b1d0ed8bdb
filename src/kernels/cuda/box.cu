// Reading and writing a thread's box: RUN_LENGTH places of a row, each DEPTH elements deep.

constexpr int V = RUN_LENGTH * DEPTH;

INLINE u8 byte_of(u32 word, int i) {
    return __byte_perm(word, 0, 0x4440 + i);
}

template <class Element, int N> struct Run { Element at[N]; };

// N neighbours that are aligned in pieces of UNIT. Bytes travel as words.
template <int N, int UNIT = N, class Element> INLINE Run<Element, N> read(const Element *from) {
    Run<Element, N> run;
    UNROLL for (int first = 0; first < N; first += UNIT) {
        if constexpr (sizeof(Element) == 1 && UNIT >= 4) {
            const Vector<u32, UNIT / 4> words = load<UNIT / 4>((const u32 *)(from + first));
            UNROLL for (int i = 0; i < UNIT; i++) run.at[first + i] =
                byte_of(words.at[i / 4], i % 4);
        } else {
            const Vector<Element, UNIT> piece = load<UNIT>(from + first);
            UNROLL for (int i = 0; i < UNIT; i++) run.at[first + i] = piece.at[i];
        }
    }
    return run;
}

INLINE int rounded(float x) {
    return TRUNCATES ? __float2int_rz(x) : __float2int_rn(x);
}

// Shifts two more in from below, rounded and saturated.
INLINE u32 with_bytes(u32 word, const float *two) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
        : "+r"(word)
        : "r"(rounded(two[1])), "r"(rounded(two[0])));
    return word;
}

template <class Element, int N> INLINE void write(Element *to, const float (&values)[N]) {
    if constexpr (sizeof(Element) == 1 && N >= 4) {
        Vector<u32, N / 4> words;
        UNROLL for (int i = 0; i < N; i += 4) {
            words.at[i / 4] = with_bytes(with_bytes(0, values + i + 2), values + i);
        }
        *(Vector<u32, N / 4> *)to = words;
    } else if constexpr (sizeof(Element) == 1) {
        UNROLL for (int i = 0; i < N; i++) to[i] = min(max(rounded(values[i]), 0), 255);
    } else {
        store(to, values);
    }
}

// Converting a byte is slow, but its bits are a float already: the subnormal byte * 2^-149. So
// weights are multiplied by LIFT, and sums by RESTORE. Powers of two change no rounding.
constexpr float LIFT = sizeof(T) == 1 ? 0x1p100f : 1, RESTORE = sizeof(T) == 1 ? 0x1p49f : 1;

INLINE float tap(u8 x) {
    return __uint_as_float(x);
}
template <class Element> INLINE float tap(Element x) {
    return widen(x);
}

#if SAMPLES
// N neighbours of the source, from element line * PITCH + at on. Loading a byte costs as much as
// loading a word, so bytes come from the words that hold them. The source starts SKEW into one.
template <int N, Index PITCH>
INLINE Run<T, N> read_source(const Arguments &a, Index line, Index at) {
    Run<T, N> run;
    if constexpr (sizeof(T) > 1 || N < 4) {
        const T *from = (const T *)a.operands[0] + (line * PITCH + at);
        UNROLL for (int i = 0; i < N; i++) run.at[i] = from[i];
    } else {
        constexpr int WORDS = (N + 3) / 4;
        at += SKEW + (PITCH % 4 ? line * PITCH : 0);
        const u32 *from = (const u32 *)((const u8 *)a.operands[0] - SKEW) + at / 4;
        if (PITCH % 4 == 0) from += (i64)line * (PITCH / 4); // then all lines shift alike
        u32 words[WORDS + 1];
        UNROLL for (int i = 0; i < WORDS; i++) words[i] = from[i];
        words[WORDS] = at % 4 + N > 4 * WORDS ? from[WORDS] : 0;
        UNROLL for (int i = 0; i < N; i++) run.at[i] =
            byte_of(__funnelshift_r(words[i / 4], words[i / 4 + 1], at * 8), i % 4);
    }
    return run;
}
#endif

INLINE void finish(const Arguments &a, Index row, Index column, const float (&it)[V]);

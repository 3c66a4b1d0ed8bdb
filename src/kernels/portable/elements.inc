// Portable kernels are written in what GLSL and C++ have in common, so one text serves every GPU:
// no pointers, references or templates, and no number where a truth value belongs. A dialect's
// prelude gives them
//
//     FUNCTION, MAIN, SHARED, UNROLL, barrier()     uint, u64, uvec4 and UNIT(x, y, z, w)
//     THREAD, BLOCK_X, BLOCK_Y, BLOCK_Z             RESULT, WORKSPACE, OPERAND(i): addresses, which
//     load_bytes(), store_bytes(), shuffle_xor()    a function sees if it is declared WITH, and
//     from_f16(), to_f16(), exact_add() and so on   called with PASS
//
// This file moves numbers. Its functions take constants, and fold away to a few instructions.

const int F32 = 0, F16 = 1, BF16 = 2, I32 = 3, U8 = 4; // as lamna_dtype

struct Values {
    float at[8];
};

FUNCTION int size_of(int dtype) {
    return dtype == U8 ? 1 : dtype == F16 || dtype == BF16 ? 2 : 4;
}

FUNCTION u64 address_of(u64 base, Index element, int dtype) {
    return base + u64(element) * u64(size_of(dtype));
}

FUNCTION uint word_of(uvec4 unit, int i) {
    return i == 0 ? unit.x : i == 1 ? unit.y : i == 2 ? unit.z : unit.w;
}

// From the low bits of a word.
FUNCTION float from_bits(uint bits, int dtype) {
    if (dtype == F16) return from_f16(bits);
    if (dtype == BF16) return uintBitsToFloat(bits << 16);
    if (dtype == I32) return float(int(bits));
    return dtype == U8 ? float(bits & 255u) : uintBitsToFloat(bits);
}

FUNCTION uint to_bits(float value, int dtype) {
    const uint bits = floatBitsToUint(value);
    if (dtype == F32) return bits;
    if (dtype == F16) return to_f16(value);
    if (dtype == BF16) return isnan(value) ? 0x7FC0u : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
    if (isnan(value)) return 0u;
    if (dtype == U8) return uint(roundEven(min(max(value, 0.0f), 255.0f)));
    return value >= 2147483648.0f ? 0x7FFFFFFFu : uint(int(roundEven(max(value, -2147483648.0f))));
}

// Element i of those that a unit holds.
FUNCTION float element_of(uvec4 unit, int i, int dtype) {
    const int byte_number = i * size_of(dtype);
    return from_bits(word_of(unit, byte_number / 4) >> (byte_number % 4 * 8), dtype);
}

// How many of `count` elements one instruction moves.
FUNCTION int run_of(int count, int dtype, bool whole) {
    return whole ? min(count, 16 / size_of(dtype)) : 1;
}

// `whole` promises neighbours at an address that suits their size. A stride of 0 repeats one.
FUNCTION Values read_values(u64 base, Index first, int dtype, int count, Index stride, bool whole) {
    const int run = run_of(count, dtype, whole);
    Values values;
    uvec4 unit = UNIT(0u, 0u, 0u, 0u);
    UNROLL for (int i = 0; i < 8; i++) {
        if (i < count && i % run == 0 && (i == 0 || stride != Index(0)))
            unit = load_bytes(address_of(base, first + Index(i) * stride, dtype),
                              run * size_of(dtype));
        values.at[i] = element_of(unit, i % run, dtype);
    }
    return values;
}

FUNCTION void write_values(u64 base, Index first, int dtype, int count, Index stride, bool whole,
                           Values values) {
    const int size = size_of(dtype), run = run_of(count, dtype, whole);
    uint words[4];
    UNROLL for (int i = 0; i < 8; i++) {
        const int byte_number = i % run * size;
        if (byte_number == 0) words[0] = words[1] = words[2] = words[3] = 0u;
        words[byte_number / 4] |= to_bits(values.at[i], dtype) << (byte_number % 4 * 8);
        if (i < count && i % run == run - 1)
            store_bytes(address_of(base, first + Index(i + 1 - run) * stride, dtype), run * size,
                        UNIT(words[0], words[1], words[2], words[3]));
    }
}

FUNCTION Values all_of(float value) {
    Values values;
    UNROLL for (int i = 0; i < 8; i++) values.at[i] = value;
    return values;
}

FUNCTION float minus_infinity() {
    return uintBitsToFloat(0xFF800000u);
}

// The first `valid` of eight neighbours. If `whole`, those are all or none, and aligned.
FUNCTION Values read_eight(u64 base, Index first, int dtype, int valid, bool whole) {
    Values values = all_of(0.0f);
    if (whole && valid > 0) values = read_values(base, first, dtype, 8, Index(1), true);
    UNROLL for (int i = 0; i < 8; i++) if (!whole && i < valid) values.at[i] =
        read_values(base, first + Index(i), dtype, 1, Index(1), true).at[0];
    return values;
}

FUNCTION void write_eight(u64 base, Index first, int dtype, int valid, bool whole, Values values) {
    if (whole && valid > 0) write_values(base, first, dtype, 8, Index(1), true, values);
    UNROLL for (int i = 0; i < 8; i++) if (!whole && i < valid)
        write_values(base, first + Index(i), dtype, 1, Index(1), true, all_of(values.at[i]));
}

#include "device/cpu/simd/move.h"

#include "device/cpu/simd/functions.h"

INLINE void copy_run(lamna_dtype to_type, void *to, lamna_dtype from_type, const void *from,
                     int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_as(to_type, to, i, LANES, load_as(from_type, from, i, LANES));
    if (i < count) store_as(to_type, to, i, count - i, load_as(from_type, from, i, count - i));
}

INLINE void widen_as(float *to, lamna_dtype dtype, const void *data, int64_t at, int64_t stride,
                     int64_t count) {
    const void *from = (const char *)data + at * float_size(dtype);
    if (stride == 1) {
        copy_run(LAMNA_F32, to, dtype, from, count);
    } else if (stride == 0) {
        vec value = splat(load_as(dtype, from, 0, 1)[0]);
        for (int64_t i = 0; i < count; i += LANES) store_as(LAMNA_F32, to, i, count - i, value);
    } else if (dtype == LAMNA_F32) {
        for (int64_t i = 0; i < count; i++) to[i] = ((const float *)from)[i * stride];
    } else {
        for (int64_t i = 0; i < count; i += LANES) {
            uint16_t halves[LANES] = {0};
            for (int64_t lane = 0; lane < LAMNA_MIN(LANES, count - i); lane++)
                halves[lane] = ((const uint16_t *)from)[(i + lane) * stride];
            store_as(LAMNA_F32, to, i, count - i, load_as(dtype, halves, 0, LANES));
        }
    }
}

static void widen_bytes(float *to, const uint8_t *from, int64_t stride, int64_t count) {
    int64_t i = 0;
    if (stride == 1)
        for (; i + LANES <= count; i += LANES) store(to + i, load_bytes(from + i, LANES));
    else if (stride > 1 && stride < INT32_MAX / LANES) // three more elements cover the last quad
        for (const ivec at = lane_numbers() * (int32_t)stride; i + LANES + 3 <= count; i += LANES)
            store(to + i, byte_of(gather_quads(from + i * stride, at, 1), 0));
    for (; i < count; i++) to[i] = from[i * stride];
}

static void narrow_bytes(uint8_t *to, int64_t stride, const float *from, int64_t count) {
    int64_t i = 0;
    if (stride == 1)
        for (; i + LANES <= count; i += LANES) store_bytes(to + i, to_byte(load(from + i)));
    for (; i < count; i += LANES) {
        uint8_t bytes[LANES];
        store_bytes(bytes, to_byte(load_as(LAMNA_F32, from, i, count - i)));
        for (int j = 0; j < LAMNA_MIN(LANES, count - i); j++) to[(i + j) * stride] = bytes[j];
    }
}

void widen(float *to, lamna_dtype dtype, const void *data, int64_t at, int64_t stride,
           int64_t count) {
    switch (dtype) {
    case LAMNA_F32: widen_as(to, LAMNA_F32, data, at, stride, count); break;
    case LAMNA_F16: widen_as(to, LAMNA_F16, data, at, stride, count); break;
    case LAMNA_BF16: widen_as(to, LAMNA_BF16, data, at, stride, count); break;
    case LAMNA_U8: widen_bytes(to, (const uint8_t *)data + at, stride, count); break;
    default:
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)lamna_number_load(dtype, data, (size_t)(at + i * stride));
    }
}

void narrow(lamna_dtype dtype, void *data, int64_t at, int64_t stride, const float *from,
            int64_t count) {
    if (stride == 1 && dtype == LAMNA_F32)
        copy_run(LAMNA_F32, (float *)data + at, LAMNA_F32, from, count);
    else if (stride == 1 && dtype == LAMNA_F16)
        copy_run(LAMNA_F16, (uint16_t *)data + at, LAMNA_F32, from, count);
    else if (stride == 1 && dtype == LAMNA_BF16)
        copy_run(LAMNA_BF16, (uint16_t *)data + at, LAMNA_F32, from, count);
    else if (dtype == LAMNA_U8)
        narrow_bytes((uint8_t *)data + at, stride, from, count);
    else if (dtype == LAMNA_F32)
        for (int64_t i = 0; i < count; i++) ((float *)data)[at + i * stride] = from[i];
    else
        for (int64_t i = 0; i < count; i++)
            lamna_number_store(dtype, data, (size_t)(at + i * stride), from[i]);
}

INLINE void transpose_part(matrix to, matrix from, int64_t height, int64_t width) {
    vec square[LANES];
    UNROLL (int i = 0; i < LANES; i++)
        square[i] =
            i < height ? load_as(from.dtype, from.data, from.at + i * from.pitch, width) : splat(0);
    transpose_square(square);
    UNROLL (int i = 0; i < LANES; i++)
        if (i < width) store_as(to.dtype, to.data, to.at + i * to.pitch, height, square[i]);
}

void transpose(matrix to, matrix from, int64_t rows, int64_t columns) {
    const bool plain = to.dtype == LAMNA_F32 && from.dtype == LAMNA_F32;
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += LANES) {
            matrix out = to, in = from;
            out.at += column * to.pitch + row;
            in.at += row * from.pitch + column;
            if (plain && row + LANES <= rows && column + LANES <= columns) {
                out.dtype = in.dtype = LAMNA_F32;
                transpose_part(out, in, LANES, LANES);
            } else {
                transpose_part(out, in, rows - row, columns - column);
            }
        }
}

#include "io/fp8.h"

#include "tensor/host_values.h"

enum { USUAL_BLOCK = 128 };

static float value_of(const struct fp8_format *format, unsigned code)
{
    if (format->specials == FP8_POWERS_OF_TWO)
        return code == 0xff ? NAN : ldexpf(1, (int)code - format->bias);
    int bits = format->mantissa_bits;
    unsigned one = 1u << bits, mantissa = code & (one - 1), exponent = (code & 0x7f) >> bits;
    float size = ldexpf((float)(exponent ? one + mantissa : 2 * mantissa),
                        (int)exponent - format->bias - bits);
    if (format->specials == FP8_IEEE && exponent == 0x7fu >> bits)
        size = mantissa ? NAN : INFINITY;
    if ((format->specials == FP8_ONE_NAN && (code & 0x7f) == 0x7f) ||
        (format->specials == FP8_NO_MINUS_ZERO && code == 0x80))
        size = NAN;
    return code & 0x80 ? -size : size;
}

void fp8_widen(const struct fp8_format *format, uint16_t *to, const uint8_t *from, size_t count)
{
    uint16_t table[256];
    for (unsigned code = 0; code < COUNT_OF(table); code++)
        table[code] = (uint16_t)((union float_bits){.value = value_of(format, code)}.bits >> 16);
    for (size_t i = 0; i < count; i++)
        to[i] = table[from[i]];
}

static struct fp8_block as_matrix(clamp_dims shape)
{
    struct fp8_block matrix = {shape.count > 0 ? shape.values[0] : 1, 1};
    for (int64_t axis = 1; axis < shape.count; axis++)
        matrix.columns *= shape.values[axis];
    return matrix;
}

/* 0 if there is none. */
static int64_t block_side(int64_t size, int64_t scales)
{
    if (scales == ceil_div(size, USUAL_BLOCK))
        return USUAL_BLOCK;
    return scales > 0 && size % scales == 0 ? max64(size / scales, 1) : 0;
}

bool fp8_find_block(clamp_dims weights, clamp_dims scales, struct fp8_block *block)
{
    const struct fp8_block size = as_matrix(weights), count = as_matrix(scales);
    *block = (struct fp8_block){block_side(size.rows, count.rows),
                                block_side(size.columns, count.columns)};
    return block->rows > 0 && block->columns > 0;
}

void fp8_apply_scales(float *out, const clamp_array *weights, const clamp_array *scales,
                      struct fp8_block block)
{
    const struct fp8_block size = as_matrix(weights->shape), count = as_matrix(scales->shape);
    for (int64_t row = 0, i = 0; i < weights->count; row++) {
        int64_t first = row / block.rows * count.columns;
        for (int64_t column = 0; column < size.columns; column++, i++)
            out[i] = host_float_at(weights->data, weights->dtype, i) *
                     host_float_at(scales->data, scales->dtype, first + column / block.columns);
    }
}

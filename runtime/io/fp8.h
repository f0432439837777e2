/* 8-bit floats in files, and the scales that published weights come with. */
#ifndef IO_FP8_H
#define IO_FP8_H

#include "core/context.h"

#include <clamp/array.h>

struct fp8_format {
    int mantissa_bits, bias;
    enum {
        FP8_IEEE,          /* the top exponent is infinity and NaN */
        FP8_ONE_NAN,       /* no infinity, and NaN is all ones */
        FP8_NO_MINUS_ZERO, /* no infinity, and NaN takes the place of -0 */
        FP8_POWERS_OF_TWO, /* no sign or zero, and NaN is all ones */
    } specials;
};

/* To bf16, which holds every value of each format. */
void fp8_widen(const struct fp8_format *format, uint16_t *to, const uint8_t *from, size_t count);

/* The rows and columns of weights that share a scale. */
struct fp8_block {
    int64_t rows, columns;
};

/* A tensor counts as a matrix of its first axis by the rest. There is one scale, one for each row,
 * or a matrix of them for blocks: of 128, or else equal ones. False if the shapes fit none. */
bool fp8_find_block(clamp_dims weights, clamp_dims scales, struct fp8_block *block);

/* out = weights * their scales, both of any float type. */
void fp8_apply_scales(float *out, const clamp_array *weights, const clamp_array *scales,
                      struct fp8_block block);

#endif

/* The elements of host arrays, whatever their type. */
#ifndef CLI_ELEMENT_H
#define CLI_ELEMENT_H

#include <clamp/array.h>

#include <math.h>
#include <string.h>

static inline float half_to_float(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(1024 + fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

static inline float bfloat_to_float(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

static inline bool is_float(clamp_dtype dtype)
{
    return dtype != CLAMP_I32 && dtype != CLAMP_U8;
}

static inline double element(const clamp_array *array, int64_t i)
{
    switch (array->dtype) {
    case CLAMP_U8:
        return ((const uint8_t *)array->data)[i];
    case CLAMP_I32:
        return ((const int32_t *)array->data)[i];
    case CLAMP_F16:
        return half_to_float(((const uint16_t *)array->data)[i]);
    case CLAMP_BF16:
        return bfloat_to_float(((const uint16_t *)array->data)[i]);
    default:
        return ((const float *)array->data)[i];
    }
}

/* As an array of booleans does, which is read as bytes. */
static inline bool holds_only_bits(const clamp_array *array)
{
    for (int64_t i = 0; i < array->count; i++)
        if (element(array, i) != 0 && element(array, i) != 1)
            return false;
    return true;
}

#endif

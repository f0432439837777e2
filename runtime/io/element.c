#include "io/element.h"

#include "tensor/shape.h"

#include <math.h>
#include <string.h>

#define FP8(...)                                                                                   \
    .bits = 8, FROM_FP8, CLAMP_BF16, &(const struct fp8_format)                                    \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }

static const struct element elements[] = {
    [CLAMP_F32] = {"F32", "f4", 0x0d, 32, AS_IS, CLAMP_F32},
    [CLAMP_F16] = {"F16", "f2", 0, 16, AS_IS, CLAMP_F16},
    [CLAMP_BF16] = {"BF16", NULL, 0, 16, AS_IS, CLAMP_BF16},
    [CLAMP_I32] = {"I32", "i4", 0x0c, 32, AS_IS, CLAMP_I32},
    [CLAMP_U8] = {"U8", "u1", 0x08, 8, AS_IS, CLAMP_U8},
    {"F64", "f8", 0x0e, 64, FROM_DOUBLE, CLAMP_F32},
    {"BOOL", "b1", 0, 8, FROM_BOOL, CLAMP_U8},
    {"I8", "i1", 0x09, 8, FROM_SIGNED, CLAMP_I32},
    {"I16", "i2", 0x0b, 16, FROM_SIGNED, CLAMP_I32},
    {"I64", "i8", 0, 64, FROM_SIGNED, CLAMP_I32},
    {"U16", "u2", 0, 16, FROM_UNSIGNED, CLAMP_I32},
    {"U32", "u4", 0, 32, FROM_UNSIGNED, CLAMP_I32},
    {"U64", "u8", 0, 64, FROM_UNSIGNED, CLAMP_I32},
    {"C64", .bits = 64},
    {"F8_E4M3", FP8(3, 7, FP8_ONE_NAN)},
    {"F8_E5M2", FP8(2, 15, FP8_IEEE)},
    {"F8_E4M3FNUZ", FP8(3, 8, FP8_NO_MINUS_ZERO)},
    {"F8_E5M2FNUZ", FP8(2, 16, FP8_NO_MINUS_ZERO)},
    {"F8_E8M0", FP8(0, 127, FP8_POWERS_OF_TWO)},
};

const struct element *element_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        if (strcmp(elements[i].name, name) == 0)
            return &elements[i];
    return NULL;
}

const struct element *element_of_numpy(const char *code)
{
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        if (elements[i].numpy && strcmp(elements[i].numpy, code) == 0)
            return &elements[i];
    return NULL;
}

const struct element *element_of_idx(int code)
{
    for (size_t i = 0; i < COUNT_OF(elements) && code; i++)
        if (elements[i].idx == code)
            return &elements[i];
    return NULL;
}

const struct element *element_of_dtype(clamp_dtype dtype)
{
    return &elements[dtype];
}

void elements_swap_bytes(const struct element *type, void *data, size_t count)
{
    size_t size = (size_t)type->bits / 8;
    unsigned char *bytes = data;
    for (size_t i = 0; i < count && size > 1; i++, bytes += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
}

static size_t convert_doubles(float *to, const double *from, size_t count, struct text *value)
{
    double limit = dtype_overflow_limit(CLAMP_F32);
    for (size_t i = 0; i < count; i++) {
        if (isfinite(from[i]) && fabs(from[i]) >= limit) {
            text_add(value, "%g", from[i]);
            return i;
        }
        to[i] = (float)from[i];
    }
    return count;
}

static uint64_t unsigned_at(const void *data, size_t index, int bits)
{
    return bits == 8    ? ((const uint8_t *)data)[index]
           : bits == 16 ? ((const uint16_t *)data)[index]
           : bits == 32 ? ((const uint32_t *)data)[index]
                        : ((const uint64_t *)data)[index];
}

static size_t convert_integers(const struct element *type, int32_t *to, const void *from,
                               size_t count, struct text *value)
{
    uint64_t sign = type->how == FROM_SIGNED ? (uint64_t)1 << (type->bits - 1) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t stored = unsigned_at(from, i, type->bits);
        bool negative = stored & sign;
        uint64_t magnitude = negative ? 2 * sign - stored : stored;
        if (magnitude > (uint64_t)INT32_MAX + negative) {
            text_add(value, "%s%llu", negative ? "-" : "", (unsigned long long)magnitude);
            return i;
        }
        to[i] = (int32_t)(negative ? -(int64_t)magnitude : (int64_t)magnitude);
    }
    return count;
}

size_t elements_convert(const struct element *type, void *to, const void *from, size_t count,
                        struct text *value)
{
    switch (type->how) {
    case FROM_DOUBLE:
        return convert_doubles(to, from, count, value);
    case FROM_SIGNED:
    case FROM_UNSIGNED:
        return convert_integers(type, to, from, count, value);
    case FROM_FP8:
        fp8_widen(type->fp8, to, from, count);
        return count;
    case FROM_BOOL:
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = ((const uint8_t *)from)[i] != 0;
        return count;
    default:
        memcpy(to, from, count * clamp_dtype_size(type->dtype));
        return count;
    }
}

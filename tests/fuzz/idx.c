/* The shape and every value must be what a second, plain reading of the bytes gives. */
#include "fuzz/arrays.h"

#include <math.h>

enum { U8 = 0x08, I8, I16 = 0x0b, I32, F32, F64 };

static uint64_t big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

static double stored_value(int type, uint64_t bits)
{
    union {
        uint64_t bits;
        double wide;
        float narrow;
    } real = {bits};
    switch (type) {
    case U8:
        return (double)bits;
    case I8:
        return (int8_t)bits;
    case I16:
        return (int16_t)bits;
    case I32:
        return (int32_t)bits;
    case F32:
        return real.narrow;
    default:
        REQUIRE(!isfinite(real.wide) || isfinite((float)real.wide));
        return (float)real.wide;
    }
}

static double loaded_value(const clamp_array *array, int64_t i)
{
    if (array->dtype == CLAMP_F32)
        return ((const float *)array->data)[i];
    return array->dtype == CLAMP_U8 ? ((const uint8_t *)array->data)[i]
                                    : ((const int32_t *)array->data)[i];
}

static void check_contents(const clamp_array *array, const uint8_t *data, size_t size)
{
    static const size_t widths[] = {[U8] = 1, [I8] = 1, [I16] = 2, [I32] = 4, [F32] = 4, [F64] = 8};
    size_t type = data[2], rank = data[3], start = 4 + 4 * rank;
    REQUIRE(data[1] == 0 && type < COUNT_OF(widths) && widths[type] > 0);
    REQUIRE(array->shape.count == (int64_t)rank && size == start + array->count * widths[type]);
    for (size_t axis = 0; axis < rank; axis++)
        REQUIRE(array->shape.values[axis] == (int64_t)big_endian(data + 4 + 4 * axis, 4));
    for (int64_t i = 0; i < array->count; i++) {
        uint64_t bits = big_endian(data + start + i * widths[type], widths[type]);
        double stored = stored_value((int)type, bits), loaded = loaded_value(array, i);
        REQUIRE(isnan(stored) ? isnan(loaded) : loaded == stored);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = fuzz_open();
    const clamp_array *array = load_array_every_way(ctx, data, size);
    if (array && data[0] == 0)
        check_contents(array, data, size);
    fuzz_close(ctx);
    return 0;
}

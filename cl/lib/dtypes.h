/* Shared by the host and the kernels: the facts about each element type, in clamp_dtype's order.
 * Users' kernels see this file, so each name here has our prefix.
 *
 * A row is (type, name, bytes, whether it is a float, low, high). An integer type holds the values
 * from `low` to `high`. In a float type, magnitudes up to `low` round to zero, and those from
 * `high` on to infinity.
 *
 * A new type needs a row here, its conversions in element.h and common.h, and its names in files in
 * runtime/io/element.c. */
#ifndef CL_LIB_DTYPES_H
#define CL_LIB_DTYPES_H

#define CLAMP_DTYPES(ROW)                                                                          \
    ROW(CLAMP_F32, "fp32", 4, true, 0x1p-150, 0x1.ffffffp127)                                      \
    ROW(CLAMP_F16, "fp16", 2, true, 0x1p-25, 65520)                                                \
    ROW(CLAMP_BF16, "bf16", 2, true, 0x1p-134, 0x1.ffp127)                                         \
    ROW(CLAMP_I32, "i32", 4, false, -2147483648.0, 2147483647)                                     \
    ROW(CLAMP_U8, "u8", 1, false, 0, 255)

#endif

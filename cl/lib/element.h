/* One element of a tensor of any type. Users' kernels see this file (user_op.h), so each name here
 * has our prefix. */
#ifndef CL_LIB_ELEMENT_H
#define CL_LIB_ELEMENT_H

#include "lib/dtypes.h"

#define CLAMP_INLINE static inline __attribute__((always_inline))

#define CLAMP_NUMBER_(type, name, bytes, is_float, low, high) type,
enum { CLAMP_DTYPES(CLAMP_NUMBER_) CLAMP_ABSENT = -1 }; /* clamp_dtype */

/* The parameters that arg_tensor() fills: a buffer; the first element's index, the type, the
 * running site and the index of its overflow flag; and the flags, which are null unless they are
 * watched. */
#define CLAMP_TENSOR(name)                                                                         \
    global uchar *name##_buffer, int4 name##_view, global int *clamp_flags_##name
#define CLAMP_FLAG_OF_(name)                                                                       \
    (clamp_flags_##name ? clamp_flags_##name + name##_view.w : clamp_flags_##name)

/* Like the other questions to the table, it compiles to a comparison for each row that fits. */
CLAMP_INLINE bool clamp_has_size(int dtype, int size)
{
#define CLAMP_HAS_SIZE_(type, name, bytes, is_float, low, high) (size == bytes && dtype == type) ||
    return CLAMP_DTYPES(CLAMP_HAS_SIZE_) false;
}

CLAMP_INLINE int clamp_element_size(int dtype)
{
    return clamp_has_size(dtype, 1) ? 1 : clamp_has_size(dtype, 2) ? 2 : 4;
}

CLAMP_INLINE global uchar *clamp_element_at(global uchar *data, int dtype, int i)
{
    return data + (size_t)i * clamp_element_size(dtype);
}

CLAMP_INLINE float clamp_load(global uchar *data, int dtype, int i)
{
    switch (dtype) {
    case CLAMP_F32:
        return ((global float *)data)[i];
    case CLAMP_F16:
        return vload_half(i, (global half *)data);
    case CLAMP_BF16:
        return as_float((uint)((global ushort *)data)[i] << 16);
    case CLAMP_I32:
        return ((global int *)data)[i];
    default:
        return data[i];
    }
}

/* Whether the float with these bits is finite, and rounds to infinity in a 16-bit type. For scalars
 * and vectors. */
#define CLAMP_FIRST_OVERFLOW_(dtype) ((dtype) == CLAMP_F16 ? 0x477ff000u : 0x7f7f8000u)
#define CLAMP_OVERFLOWS_(bits, dtype)                                                              \
    (((bits)&0x7fffffffu) - CLAMP_FIRST_OVERFLOW_(dtype) <                                         \
     0x7f800000u - CLAMP_FIRST_OVERFLOW_(dtype))

/* The flag keeps the first site to raise it. */
CLAMP_INLINE void clamp_raise_flag(global int *flag, int site)
{
    if (flag)
        atomic_cmpxchg(flag, 0, site);
}

/* Integers are truncated towards zero and saturate; NaN gives 0. */
CLAMP_INLINE void clamp_store(global uchar *data, int dtype, int i, float x, global int *flag,
                              int site)
{
    const uint u = as_uint(x);
    if (CLAMP_OVERFLOWS_(u, dtype))
        clamp_raise_flag(flag, site);
    if (dtype == CLAMP_F32)
        ((global float *)data)[i] = x;
    else if (dtype == CLAMP_F16)
        vstore_half_rte(x, i, (global half *)data);
    else if (dtype == CLAMP_BF16)
        ((global ushort *)data)[i] =
            x != x ? (u >> 16) | 0x40u : (u + 0x7fffu + ((u >> 16) & 1u)) >> 16;
    else if (dtype == CLAMP_I32)
        ((global int *)data)[i] = x != x ? 0 : x >= 0x1p31f ? INT_MAX : (int)max(x, -0x1p31f);
    else
        data[i] = x > 0.0f ? (uchar)min(x, 255.0f) : 0;
}

#endif

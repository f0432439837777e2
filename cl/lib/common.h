/* What every kernel builds on: vectors, tensors of any type, and the division of work.
 *
 * The host defines FOR_CPU, DEVICE_WIDTH, LOCAL_SIZE and SPAN (struct kernel_shape). On a CPU a
 * work-group is one work-item that streams through wide vectors with no barrier; on a GPU it is
 * many work-items with neighbouring addresses. The same source serves both.
 *
 * fp16 and bf16 are storage types. A load widens to fp32 and a store rounds once, to nearest even.
 * A tensor's type is a kernel argument, the same for all work-items, so one program serves every
 * mix of types and a cast costs no pass over memory. */
#ifndef CL_LIB_COMMON_H
#define CL_LIB_COMMON_H

#include "lib/element.h"

#ifndef WIDTH
#define WIDTH DEVICE_WIDTH
#endif
#define SPAN_ELEMENTS (SPAN * DEVICE_WIDTH)

/* Intel's CPU compiler vectorises across work-items, which is no use in the CPU shape's groups of
 * one, and crashes on depthwise.cl. */
#ifdef cl_intel_vec_len_hint
#define kernel __attribute__((intel_vec_len_hint(1))) __kernel
#endif

#define INLINE CLAMP_INLINE
#define OUT_OF_LINE static __attribute__((noinline))
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define WIDE(name) PASTE(name, WIDTH)

typedef WIDE(float) vec;
typedef WIDE(int) ivec; /* comparisons of vectors give -1 for true */
typedef WIDE(uint) uvec;
typedef WIDE(ushort) vec16;

#define as_vec WIDE(as_float)
#define as_ivec WIDE(as_int)
#define as_uvec WIDE(as_uint)
#define convert_vec WIDE(convert_float)
#define convert_ivec WIDE(convert_int)
#define convert_uvec WIDE(convert_uint)

/* (0, 1, 2, ...), and the horizontal reduction of a vector with a binary function, in a fixed
 * order. */
#define REDUCE4(f, v) f(f((v).s0, (v).s2), f((v).s1, (v).s3))
#define REDUCE8(f, v) REDUCE4(f, f((v).lo, (v).hi))
#define REDUCE16(f, v) REDUCE8(f, f((v).lo, (v).hi))
#define REDUCE WIDE(REDUCE)
#define IOTA4 ((int4)(0, 1, 2, 3))
#define IOTA8 ((int8)(IOTA4, IOTA4 + 4))
#define IOTA16 ((int16)(IOTA8, IOTA8 + 8))
#define IOTA WIDE(IOTA)

/* For scalars and vectors. fmax, fmin and clamp drop a NaN, which would hide an overflow. */
#define ADD(a, b) ((a) + (b))
#define MAX_KEEPING_NAN(a, b) (((a) > (b) || (a) != (a)) ? (a) : (b))
#define MIN_KEEPING_NAN(a, b) (((a) < (b) || (a) != (a)) ? (a) : (b))

/* By exponent bits, which no compiler setting can remove. */
INLINE bool is_non_finite(float x)
{
    return (as_uint(x) & 0x7f800000u) == 0x7f800000u;
}

INLINE ivec non_finite(vec v)
{
    return (as_uvec(v) & 0x7f800000u) == 0x7f800000u;
}

/* For the result of a comparison. PoCL's any() branches on each element. */
INLINE bool vec_any(ivec v)
{
#if FOR_CPU && defined(__AVX__) && WIDTH == 16
    return __builtin_ia32_movmskps256(as_float8(v.lo | v.hi));
#elif FOR_CPU && defined(__AVX__) && WIDTH == 8
    return __builtin_ia32_movmskps256(as_float8(v));
#else
    return any(v);
#endif
}

INLINE float vec_sum(vec v)
{
    return REDUCE(ADD, v);
}

INLINE float vec_max(vec v)
{
    return REDUCE(MAX_KEEPING_NAN, v);
}

INLINE vec clip_magnitude(vec v, float limit)
{
    return v > limit ? limit : v < -limit ? -limit : v;
}

/* The first n elements of v, then `rest`. */
INLINE vec first_n(vec v, int n, float rest)
{
    return IOTA < n ? v : (vec)rest;
}

/* n elements of `type` at a global address with no more than their own alignment. PoCL's vloadn and
 * vstoren move 16-bit elements one at a time, so a CPU goes through a packed struct. A GPU has
 * vector accesses only at aligned addresses, which vloadn cannot assume, so it looks first. `at` is
 * evaluated more than once. */
#if FOR_CPU
#define LOOSE(type, n)                                                                             \
    struct __attribute__((packed, may_alias)) {                                                    \
        PASTE(type, n) vector;                                                                     \
    }
#define LOAD_VECTOR(type, n, at) (((const global LOOSE(type, n) *)(at))->vector)
#define STORE_VECTOR(type, n, at, v) (((global LOOSE(type, n) *)(at))->vector = (v))
#else
/* Not vloadn, which LLVM merges with the aligned load into one that is not aligned. */
#define EACH_OF4(at) (at)[0], (at)[1], (at)[2], (at)[3]
#define EACH_OF8(at) EACH_OF4(at), EACH_OF4((at) + 4)
#define EACH_OF16(at) EACH_OF8(at), EACH_OF8((at) + 8)
#define IS_ALIGNED(type, n, at) ((size_t)(at) % sizeof(PASTE(type, n)) == 0)
#define LOAD_VECTOR(type, n, at)                                                                   \
    (IS_ALIGNED(type, n, at) ? *(const global PASTE(type, n) *)(at)                                \
                             : (PASTE(type, n))(PASTE(EACH_OF, n)((const global type *)(at))))
#define STORE_VECTOR(type, n, at, v)                                                               \
    do {                                                                                           \
        const PASTE(type, n) stored = (v);                                                         \
        if (IS_ALIGNED(type, n, at))                                                               \
            *(global PASTE(type, n) *)(at) = stored;                                               \
        else                                                                                       \
            PASTE(vstore, n)(stored, 0, (global type *)(at));                                      \
    } while (0)
#endif

/* ---- Tensors ---- */

enum {
    F32 = CLAMP_F32,
    F16 = CLAMP_F16,
    BF16 = CLAMP_BF16,
    I32 = CLAMP_I32,
    U8 = CLAMP_U8,
    ABSENT = CLAMP_ABSENT,
};

INLINE bool is_float(int dtype)
{
#define IS_FLOAT(type, name, bytes, is_float, low, high) (is_float ? dtype == type : false) ||
    return CLAMP_DTYPES(IS_FLOAT) false;
}

INLINE bool is_16_bit(int dtype)
{
    return is_float(dtype) && clamp_has_size(dtype, 2);
}

typedef struct {
    global uchar *data;
    int dtype;
    int site;
    global int *flag; /* null, or where a store notes that a finite value became infinite */
} tensor;

/* TENSOR(x) declares the parameters that arg_tensor() fills; OPEN(x) makes `x` from them. */
#define TENSOR CLAMP_TENSOR
#define OPEN(name)                                                                                 \
    const tensor name = {clamp_element_at(name##_buffer, name##_view.y, name##_view.x),            \
                         name##_view.y, name##_view.z, CLAMP_FLAG_OF_(name)}
#define ELEMENTS(t, type) ((global type *)(t).data)

/* For reading, or for fp32: its stores raise no flag. */
INLINE tensor open_tensor(global uchar *buffer, int offset, int dtype)
{
    tensor t = {clamp_element_at(buffer, dtype, offset), dtype};
    return t;
}

/* The tensor from element `offset` on. */
INLINE tensor advance(tensor t, int offset)
{
    t.data = clamp_element_at(t.data, t.dtype, offset);
    return t;
}

/* Repeats a statement for each float type, with `type` a constant, and runs the one for `dtype`. A
 * hot loop on as_type(t, type) then has no branch on the type. It takes longer to compile. */
#define WITH_FLOAT_TYPE(type, dtype, statement)                                                    \
    do {                                                                                           \
        if ((dtype) == F32) {                                                                      \
            const int type = F32;                                                                  \
            statement;                                                                             \
        } else if ((dtype) == F16) {                                                               \
            const int type = F16;                                                                  \
            statement;                                                                             \
        } else if ((dtype) == BF16) {                                                              \
            const int type = BF16;                                                                 \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

INLINE tensor as_type(tensor t, int dtype)
{
    t.dtype = dtype;
    return t;
}

INLINE bool present(tensor t)
{
    return t.dtype != ABSENT;
}

/* The half forms go through private memory, because PoCL's vector forms crash at global addresses
 * that are not aligned to the whole vector. */
INLINE vec widen16(vec16 bits, int dtype)
{
    if (dtype == F16)
        return WIDE(vload_half)(0, (const half *)&bits);
    return as_vec(convert_uvec(bits) << 16);
}

INLINE vec16 narrow16(vec v, int dtype)
{
    vec16 bits;
    if (dtype == F16) {
        PASTE(WIDE(vstore_half), _rte)(v, 0, (half *)&bits);
        return bits;
    }
    uvec u = as_uvec(v);
    uvec rounded = (u + 0x7fffu + ((u >> 16) & 1u)) >> 16;
    return WIDE(convert_ushort)(v != v ? (u >> 16) | 0x40u : rounded);
}

/* For a kernel that rounds the first n elements of v with narrow16 itself, to store them in t. */
INLINE void note_overflow(tensor t, vec v, int n)
{
    if (vec_any(CLAMP_OVERFLOWS_(as_uvec(v), t.dtype) & (IOTA < n)))
        clamp_raise_flag(t.flag, t.site);
}

INLINE float load1(tensor t, int i)
{
    return clamp_load(t.data, t.dtype, i);
}

INLINE void store1(tensor t, int i, float x)
{
    clamp_store(t.data, t.dtype, i, x, t.flag, t.site);
}

/* Asks a CPU to bring element i into its cache. That is harmless at any address. */
INLINE void prefetch_element(tensor t, long i)
{
#if FOR_CPU && (defined(__x86_64__) || defined(__aarch64__))
    __builtin_prefetch((const void *)((size_t)t.data + (size_t)i * clamp_element_size(t.dtype)));
#endif
}

/* Tails and strides, an element at a time. Kept out of line: that halves the time to compile. */
OUT_OF_LINE void gather(global uchar *data, int dtype, int i, int step, int n, float *values)
{
    const tensor t = {data, dtype};
    *(vec *)values = 0.0f;
#pragma unroll 1
    for (int k = 0; k < n; k++)
        values[k] = load1(t, i + k * step);
}

/* A tensor that a function out of line is to store to goes in parts, which stay in registers. */
#define PARTS(t) (t).data, (t).dtype, (t).site, (t).flag
#define TENSOR_PARTS global uchar *data, int dtype, int site, global int *flag
#define FROM_PARTS                                                                                 \
    {                                                                                              \
        data, dtype, site, flag                                                                    \
    }

OUT_OF_LINE void scatter(TENSOR_PARTS, int step, int n, const float *values)
{
    const tensor t = FROM_PARTS;
#pragma unroll 1
    for (int k = 0; k < n; k++)
        store1(t, k * step, values[k]);
}

/* n elements from index i, `step` apart. The rest of the vector is zero, unless step is 0.
 *
 * All types share one address. With one each, the compiler keeps a dozen pointers moving on the
 * stack in every loop round this. */
INLINE vec load_strided(tensor t, int i, int step, int n)
{
    const tensor at = advance(t, i);
    if (step == 1 && n == WIDTH) {
        if (t.dtype == F32)
            return LOAD_VECTOR(float, WIDTH, ELEMENTS(at, float));
        if (is_16_bit(t.dtype))
            return widen16(LOAD_VECTOR(ushort, WIDTH, ELEMENTS(at, ushort)), t.dtype);
        if (t.dtype == U8)
            return convert_vec(LOAD_VECTOR(uchar, WIDTH, at.data));
    }
    if (step == 0)
        return load1(at, 0);
    vec values;
    gather(at.data, t.dtype, 0, step, n, (float *)&values);
    return values;
}

INLINE void store_strided(tensor t, int i, int step, int n, vec v)
{
    const tensor at = advance(t, i);
    if (step == 1 && n == WIDTH && t.dtype == F32) {
        STORE_VECTOR(float, WIDTH, ELEMENTS(at, float), v);
    } else if (step == 1 && n == WIDTH && is_16_bit(t.dtype)) {
        note_overflow(t, v, WIDTH);
        STORE_VECTOR(ushort, WIDTH, ELEMENTS(at, ushort), narrow16(v, t.dtype));
    } else {
        vec values = v;
        scatter(PARTS(at), step, n, (const float *)&values);
    }
}

/* n consecutive elements, 0 <= n <= WIDTH, at any alignment. */
INLINE vec load(tensor t, int i, int n)
{
    return load_strided(t, i, 1, n);
}

INLINE void store(tensor t, int i, int n, vec v)
{
    store_strided(t, i, 1, n, v);
}

/* ---- Independent work-items: grid_items() ---- */

INLINE int global_id(void)
{
    return get_global_id(0);
}

/* Steps i through [begin, end) a vector at a time; n is how many of its elements exist. */
#define FOR_VECTORS(i, n, begin, end)                                                              \
    for (int i = (begin), n; (n = min(WIDTH, (end)-i)) > 0; i += WIDTH)

/* This work-item's share of `count` elements, for a grid of spans_in(count) items. */
#define SPAN_BEGIN (global_id() * SPAN_ELEMENTS)
#define SPAN_END(count) min(SPAN_BEGIN + SPAN_ELEMENTS, count)

/* ---- Work-groups of LOCAL_SIZE work-items: grid_groups() ---- */

INLINE int group_id(void)
{
    return get_group_id(0);
}

INLINE int local_id(void)
{
    return LOCAL_SIZE > 1 ? get_local_id(0) : 0;
}

/* Like FOR_VECTORS, with the vectors dealt out among the work-group. */
#define FOR_GROUP_VECTORS(i, n, begin, end)                                                        \
    for (int i = (begin) + local_id() * WIDTH, n; (n = min(WIDTH, (end)-i)) > 0;                   \
         i += LOCAL_SIZE * WIDTH)

/* group_sum(SCRATCH, x) and its kin give every work-item the reduction of all work-items' x, in a
 * fixed order. Every work-item must reach the call. The kernel declares GROUP_SCRATCH first. */
#define GROUP_SCRATCH local float group_scratch[LOCAL_SIZE]
#define SCRATCH group_scratch

#define DEFINE_GROUP_REDUCE(name, f)                                                               \
    INLINE float name(local float *memory, float x)                                                \
    {                                                                                              \
        if (LOCAL_SIZE == 1)                                                                       \
            return x;                                                                              \
        const int id = local_id();                                                                 \
        memory[id] = x;                                                                            \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        if (id < 16) {                                                                             \
            for (int other = id + 16; other < LOCAL_SIZE; other += 16)                             \
                x = f(x, memory[other]);                                                           \
            memory[id] = x;                                                                        \
        }                                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        x = memory[0];                                                                             \
        for (int other = 1; other < min(16, LOCAL_SIZE); other++)                                  \
            x = f(x, memory[other]);                                                               \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        return x;                                                                                  \
    }

DEFINE_GROUP_REDUCE(group_sum, ADD)
DEFINE_GROUP_REDUCE(group_max, MAX_KEEPING_NAN)

#endif

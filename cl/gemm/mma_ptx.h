/* The tensor-core instructions of compute capability 8.0. mma_emulated.h says what each does.
 */
#ifndef CL_GEMM_MMA_PTX_H
#define CL_GEMM_MMA_PTX_H

/* Fragments must stay in registers, so loops over them are unrolled. */
#define OVER_FRAGMENTS _Pragma("unroll")
#define FOR_FRAGMENTS(i, count) OVER_FRAGMENTS for (int i = 0; i < (count); i++)

typedef int machine; /* the hardware keeps the state */

INLINE void machine_start(machine *m, global uint *scratch)
{
}

/* A pointer to local memory is already an offset in PTX's shared space. */
INLINE uint shared_address(const local uint4 *chunks, uint index)
{
    return (uint)(size_t)chunks + 16 * index;
}

INLINE void copy_async(machine *m, local uint4 *chunks, int to, const global ushort *from,
                       int count)
{
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared_address(chunks, to)), "l"((ulong)from), "r"(2 * count)
                     : "memory");
}

INLINE void commit_copies(machine *m)
{
    __asm__ volatile("cp.async.commit_group;" : : : "memory");
}

/* The instruction takes a literal. */
#define WAIT_IF(groups)                                                                            \
    if (pending == groups)                                                                         \
    __asm__ volatile("cp.async.wait_group " #groups ";" : : : "memory")

INLINE void wait_for_copies(machine *m, local uint4 *chunks, int pending)
{
    WAIT_IF(0);
    WAIT_IF(1);
    WAIT_IF(2);
    WAIT_IF(3);
    WAIT_IF(4);
    WAIT_IF(5);
    WAIT_IF(6);
}

#define LDMATRIX(variant)                                                                          \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)                                      \
                     : "r"(shared_address(chunks, row))                                            \
                     : "memory")

INLINE uint4 load_matrices(machine *m, const local uint4 *chunks, int row, bool transpose)
{
    uint r0, r1, r2, r3;
    if (transpose)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
    return (uint4)(r0, r1, r2, r3);
}

#define MMA(types)                                                                                 \
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32" types ".f32 {%0, %1, %2, %3}, "       \
                     "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                               \
                     : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                      \
                     : "r"(a.s0), "r"(a.s1), "r"(a.s2), "r"(a.s3), "r"(b.s0), "r"(b.s1))

INLINE float4 multiply_add(machine *m, uint4 a, uint2 b, float4 c, int dtype)
{
    float c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;
    if (dtype == BF16)
        MMA(".bf16.bf16");
    else
        MMA(".f16.f16");
    return (float4)(c0, c1, c2, c3);
}

#define SHUFFLE(to, from)                                                                          \
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(to) : "f"(from), "r"(bits))

INLINE float2 exchange(machine *m, float2 v, int bits)
{
    float x, y;
    SHUFFLE(x, v.x);
    SHUFFLE(y, v.y);
    return (float2)(x, y);
}

INLINE uint narrow_pair(float2 v, int dtype)
{
    uint pair;
    if (dtype == BF16)
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(v.y), "f"(v.x));
    else
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(v.y), "f"(v.x));
    return pair;
}

INLINE float quick_exp2(float x)
{
    float y;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

#endif

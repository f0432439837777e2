/* vdpbf16ps, which adds two products to each of 16 fp32 sums. A 32-bit word holds the two terms. */
#ifndef CL_GEMM_BF16_DOT_H
#define CL_GEMM_BF16_DOT_H

#define WIDTH 16
#include "lib/common.h"

#include "gemm/bf16_types.h"

#ifdef HAS_INSTRUCTION
INLINE vec add_dot(vec sums, uvec a, uvec b)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#else
INLINE vec flushed(vec v)
{
    return (as_uvec(v) & 0x7f800000u) == 0 ? (vec)0.0f : v;
}

/* As the manual has it: the high terms first, with every subnormal taken as zero. */
INLINE vec add_dot(vec sums, uvec a, uvec b)
{
    sums = flushed(fma(flushed(as_vec(a & 0xffff0000u)), flushed(as_vec(b & 0xffff0000u)), sums));
    return flushed(fma(flushed(as_vec(a << 16)), flushed(as_vec(b << 16)), sums));
}
#endif

#endif

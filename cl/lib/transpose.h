/* Transposing a tile in registers. Bits pass unchanged, so it serves any 32-bit type. */
#ifndef CL_LIB_TRANSPOSE_H
#define CL_LIB_TRANSPOSE_H

/* Each is one instruction on x86: within halves, then pairs, then whole halves. */
#define ZIP_LOW(a, b) ((float8)(a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5))
#define ZIP_HIGH(a, b) ((float8)(a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7))
#define PAIRS_LOW(a, b) ((float8)(a.s01, b.s01, a.s45, b.s45))
#define PAIRS_HIGH(a, b) ((float8)(a.s23, b.s23, a.s67, b.s67))

INLINE void transpose_8x8(float8 *tile)
{
    float8 paired[8];
#pragma unroll
    for (int k = 0; k < 8; k += 4) {
        const float8 low = ZIP_LOW(tile[k], tile[k + 1]), high = ZIP_HIGH(tile[k], tile[k + 1]);
        const float8 next_low = ZIP_LOW(tile[k + 2], tile[k + 3]);
        const float8 next_high = ZIP_HIGH(tile[k + 2], tile[k + 3]);
        paired[k] = PAIRS_LOW(low, next_low);
        paired[k + 1] = PAIRS_HIGH(low, next_low);
        paired[k + 2] = PAIRS_LOW(high, next_high);
        paired[k + 3] = PAIRS_HIGH(high, next_high);
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
        tile[k] = (float8)(paired[k].lo, paired[k + 4].lo);
        tile[k + 4] = (float8)(paired[k].hi, paired[k + 4].hi);
    }
}

#endif

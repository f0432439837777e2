/* Shared by the host and cl/gemm/bf16.cl. */
#ifndef CL_GEMM_BF16_TYPES_H
#define CL_GEMM_BF16_TYPES_H

/* The sums that stay in registers: 16 of AVX-512's 32. */
#define DOT_TILE_M 8
#define DOT_TILE_N 32

/* A work-item's share. */
#define DOT_BLOCK_M 64
#define DOT_BLOCK_N 128

/* Panels are padded with zeros to a multiple of this many terms. */
#define DOT_PACK_K 16

#endif

/* Shared by the host and cl/gemm/mma.cl. */
#ifndef CL_GEMM_MMA_TYPES_H
#define CL_GEMM_MMA_TYPES_H

/* A work-group makes a tile with this m and n, and takes this much of k in a step. */
#define MMA_LOCAL_SIZE 256
#define MMA_SIDE 128
#define MMA_STEP 32

/* The 16-bit elements that are copied at once. Their address must be a multiple of their size. */
#define MMA_CHUNK 8

/* The bits of a kernel's form. An operand's lines are a's rows or b's columns. It lies as
 * [line][k], or transposed as [k][line]. */
#define MMA_A_TRANSPOSED 1
#define MMA_B_TRANSPOSED 2
#define MMA_BF16 4

/* The words through which a lane shows its registers to its warp, in the emulation. */
#define MMA_SHOWN_WORDS 8

#endif

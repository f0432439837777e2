/* Shared by the host and cl/gemm/mma.cl. */
#ifndef CL_GEMM_MMA_TYPES_H
#define CL_GEMM_MMA_TYPES_H

/* A work-group makes a square of this side, and takes this many terms of each sum in a step. */
#define MMA_LOCAL_SIZE 256
#define MMA_SIDE 128
#define MMA_STEP 32

/* The 16-bit elements that are copied at once. Their address must be a multiple of their size. */
#define MMA_CHUNK 8

/* The bits of a kernel's form. An operand's lines are a's rows or b's columns, and its neighbours
 * in memory are either the terms of one line or, "across", the same term of several. */
#define MMA_A_ACROSS 1
#define MMA_B_ACROSS 2
#define MMA_BF16 4

/* The words through which a lane shows its registers to its warp, in the emulation. */
#define MMA_SHOWN_WORDS 8

#endif

/* Shared by the host and the tensor-core kernels. */
#ifndef CL_GEMM_MMA_TYPES_H
#define CL_GEMM_MMA_TYPES_H

#include "gemm/columns.h"

/* Four warps. */
#define MMA_LOCAL_SIZE 128

/* The 16-bit elements that are copied at once. Their address must be a multiple of their size. */
#define MMA_CHUNK 8

/* The words through which a lane shows its registers to its warp, in the emulation. */
#define MMA_SHOWN_WORDS 8

/* ---- cl/gemm/mma.cl ---- */

/* The terms that a work-group takes at a time. */
#define MMA_STEP 32

/* The bits of a kernel's form. An operand's lines are a's rows or b's columns. It lies as
 * [line][k], or transposed as [k][line]. */
#define MMA_A_TRANSPOSED 1
#define MMA_B_TRANSPOSED 2
#define MMA_BF16 4
#define MMA_B_GATHERED 8 /* b is the im2col view of a packed image: [position][term] */
#define MMA_HALF_M 16
#define MMA_HALF_N 32

/* The results that a work-group makes. */
#define MMA_TILE_M(form) (MMA_HALF_M & (form) ? 64 : 128)
#define MMA_TILE_N(form) (MMA_HALF_N & (form) ? 64 : 128)

/* A packed image is [image][z][y][x][channels], with whole chunks of channels. Along each axis, a
 * tap of the window at a position touches position * stride + origin + tap * dilation. */
struct mma_gather {
    struct index_space positions; /* image, z, y, x */
    struct index_space terms;     /* in chunks: the tap's z, y and x, and the chunk of channels */
    int size[3], stride[3], origin[3], dilation[3], channels;
};

/* ---- cl/gemm/mma_pack.cl ---- */

/* A work-group moves this many points of this many chunks. */
#define MMA_PACK_POINTS 32
#define MMA_PACK_CHUNKS 4

struct mma_packing {
    struct index_space space; /* of a group's points: image, z, y, x */
    int stride[4], group_stride, channel_stride;
    int points, channels, chunks, work_groups;
};

#endif

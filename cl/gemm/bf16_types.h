/* Shared by the host and the kernels that use cl/gemm/bf16_dot.h. */
#ifndef CL_GEMM_BF16_TYPES_H
#define CL_GEMM_BF16_TYPES_H

#include "gemm/columns.h"

/* The sums that stay in registers: 16 of AVX-512's 32. */
#define DOT_TILE_M 8
#define DOT_TILE_N 32

/* The most that a work-item takes. */
#define DOT_BLOCK_M 256
#define DOT_BLOCK_N 128

/* What each does take, and where a's words lie, in elements. A panel has DOT_TILE_N rows. */
struct dot_blocks {
    int rows, columns;
    int a_panel_stride, a_row_stride, a_pair_stride;
};

/* Panels are padded with zeros to a multiple of this many terms. */
#define DOT_PACK_K 16

/* ---- Convolutions ---- */

/* A work-item's share of the points is at most the first. */
#define DOT_CONV_POINTS 96
#define DOT_CONV_CHANNELS 64

/* How an as_planes view lies in memory. */
struct dot_planes {
    int images, groups, channels, size[3];
    int image_stride, group_stride, channel_stride, stride[3];
};

/* The part of each plane that the windows cover, padding and all. `pitch` words hold it. */
struct dot_frame {
    int origin[3], size[3], pitch;
};

/* The word for a point of the result and a pair of terms is at the sum of their offsets. */
struct dot_windows {
    struct index_space terms; /* pairs of channels, and the taps */
    int point_stride[4], term_stride[4];
    int first, group_stride;
    int pairs, share; /* of terms, and a work-item's points */
};

#endif

/* Cuts a convolution into tiles of positions and slices of input channels, so that scratch memory
 * is bounded and, on a CPU, stays in cache. Tensors and shapes here have as_planes's axes. */
#ifndef BLAS_IM2COL_TILES_H
#define BLAS_IM2COL_TILES_H

#include "blas/im2col/passes.h"

struct tiling {
    struct window window;
    struct shape in, out;
    int64_t groups, taps;
    int64_t outputs;              /* channels per group */
    int64_t slices, slice_inputs; /* channels per group; the last slice may have fewer */

    /* A tile is `length` along `axis`, one along earlier axes, and all of later ones. */
    int axis;
    int64_t length, tiles;
};

/* Neither tensor may be empty. */
struct tiling tiling_of(const struct tile_gemm *method, const struct window *window,
                        const clamp_tensor *in, const clamp_tensor *out);

struct box {
    int64_t start[CLAMP_MAX_RANK];
    struct shape shape;
};

/* A convolution of its own, from a part of the input to a part of the result. Tiles that are not
 * whole images overlap in the input, and may leave parts of it out. */
struct tile {
    struct window window;
    struct box in, out;
    int64_t positions;
};

struct tile tile_at(const struct tiling *plan, int64_t index);

/* Narrows a box of the input to one slice of its channels. */
struct box box_of_slice(const struct tiling *plan, struct box box, int64_t slice);

clamp_tensor *box_view(const clamp_tensor *tensor, struct box box);

#endif

/* Windows that slide over images: the host's side of cl/conv/window.h. They have three spatial
 * axes, of which the user's are the last. */
#ifndef TENSOR_WINDOW_H
#define TENSOR_WINDOW_H

#include "tensor/tensor.h"

#include "conv/types.h"

enum { SPATIAL_AXES = 3 };

struct window {
    int rank; /* how many spatial axes the user has */
    int64_t kernel[SPATIAL_AXES], stride[SPATIAL_AXES];
    int64_t padding[SPATIAL_AXES], dilation[SPATIAL_AXES];
    bool ceil_mode;
};

/* A window of one element, which only moves data. */
extern const struct window POINT_WINDOW;

/* How many elements it has. Saturates. */
int64_t window_taps(const struct window *window);

/* ---- On views with these six axes, and any strides ---- */

enum { IMAGE_AXIS, GROUP_AXIS, CHANNEL_AXIS, FIRST_SPATIAL_AXIS };

/* Such a view of [batch, channels, sizes...] with `rank` sizes. The batch axis is optional. */
clamp_tensor *as_planes(const clamp_tensor *tensor, int rank, int64_t groups);

/* With fewer rows in a plane, the kernels that build on cl/conv/strips.h gain nothing. */
enum { MIN_STRIP_ROWS = 4 };

/* Whether the convolutions among them apply: on a CPU, with at most `max_stride` along contiguous
 * rows that are a vector long or more. */
bool window_suits_strips(const struct window *window, const clamp_tensor *image,
                         const clamp_tensor *positions, int max_stride);

/* What a kernel writes. */
enum window_direction {
    TO_POSITIONS,
    TO_IMAGE,
    TO_TAPS, /* a sum over each span of positions */
};

/* Divides the work of a kernel that builds on cl/conv/window.h, and fills in its parameter. */
struct grid window_grid(const struct window *window, const clamp_tensor *image,
                        const clamp_tensor *positions, enum window_direction direction,
                        struct windows *w);

#endif

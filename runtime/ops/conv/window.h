/* Windows that slide over images: what convolution, pooling and unfold share. All of them work in
 * three spatial axes, of which the user's are the last. */
#ifndef OPS_CONV_WINDOW_H
#define OPS_CONV_WINDOW_H

#include "autograd/op.h"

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

/* As the user gave them. An empty list stands for the default, except for the kernel. */
struct window_settings {
    clamp_dims kernel, stride, padding, dilation;
};

/* Checks and copies. `name` starts the messages. */
bool window_read(clamp_context *ctx, const char *name, int rank, struct window_settings settings,
                 struct window *window);

/* How many elements it has. Saturates. */
int64_t window_taps(const struct window *window);

/* The shape of the call's first input, with the window's positions for its spatial sizes. Fails if
 * the window does not fit it. */
bool window_positions(const struct op_call *call, const struct window *window,
                      struct shape *positions);

/* ---- window_launch.c: on views with these six axes, and any strides ---- */

enum { IMAGE_AXIS, GROUP_AXIS, CHANNEL_AXIS, FIRST_SPATIAL_AXIS };

/* Such a view of [batch, channels, sizes...] with `rank` sizes. The batch axis is optional. */
clamp_tensor *as_planes(const clamp_tensor *tensor, int rank, int64_t groups);

/* An element for each channel, tap and position: the view of the first tap, and the way to the
 * next.
 */
struct columns {
    clamp_tensor *positions;
    int64_t tap_stride;
};

/* Copies what each tap touches, or zero. */
void im2col(const struct window *window, const clamp_tensor *image, struct columns columns);

/* The reverse, which sums. */
void col2im(const struct window *window, clamp_tensor *image, struct columns columns,
            bool accumulate);

/* With fewer rows in a plane, the kernels that build on cl/conv/strips.h gain nothing. */
enum { MIN_STRIP_ROWS = 4 };

/* Whether the convolutions among them apply: on a CPU, with a stride of 1 along contiguous rows
 * that are a vector long or more. */
bool window_suits_strips(const struct window *window, const clamp_tensor *image,
                         const clamp_tensor *positions);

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

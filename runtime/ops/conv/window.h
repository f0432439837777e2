/* A user's settings for a sliding window: what convolution, pooling and unfold share. */
#ifndef OPS_CONV_WINDOW_H
#define OPS_CONV_WINDOW_H

#include "autograd/op.h"
#include "tensor/window.h"

/* As the user gave them. An empty list stands for the default, except for the kernel. */
struct window_settings {
    clamp_dims kernel, stride, padding, dilation;
};

/* Checks and copies. `name` starts the messages. */
bool window_read(clamp_context *ctx, const char *name, int rank, struct window_settings settings,
                 struct window *window);

/* The same for one setting, which has SPATIAL_AXES values. An empty list leaves them alone. */
bool window_read_setting(clamp_context *ctx, const char *name, int rank, const char *setting,
                         clamp_dims given, int least, int64_t *values);

/* Fails unless the call's first input has channels, and spatial axes that are not empty. */
bool window_check_input(const struct op_call *call, const struct window *window);

/* The shape of the call's first input, with the window's positions for its spatial sizes. Fails if
 * the window does not fit it. */
bool window_positions(const struct op_call *call, const struct window *window,
                      struct shape *positions);

#endif

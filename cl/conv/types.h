/* Shared by the host and the kernels: windows that slide over images. */
#ifndef CL_CONV_TYPES_H
#define CL_CONV_TYPES_H

/* Image, depth, height and width. Along the first, a window is one element. */
#define WINDOW_AXES 4

/* A work-item's vectors hold this many points, and it takes this many channels. Planes are often
 * short, and a vector that leaves one must go an element at a time. */
#define WINDOW_CPU_WIDTH 8
#define WINDOW_GPU_WIDTH 4

/* shallow_strips.cl takes this many rows at a time, and at most this many inputs * taps. */
#define SHALLOW_ROWS 16
#define SHALLOW_TERMS 32

/* How a tensor lies in memory. */
struct side {
    int size[WINDOW_AXES], stride[WINDOW_AXES];
    int group_stride, channel_stride;
    int reach; /* one more than the last offset within a channel */
};

/* A window stands at each of the `positions`, and each of its taps touches one element of `image`.
 */
struct windows {
    struct side image, positions;
    int taps[WINDOW_AXES], stride[WINDOW_AXES], padding[WINDOW_AXES], dilation[WINDOW_AXES];
    int channels, channels_per_group;

    /* The points that the work-items share out, `span` to each, once for each phase. */
    int grid[WINDOW_AXES], phases[WINDOW_AXES];
    int points, span, spans;
};

#endif

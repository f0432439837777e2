/* Shared by the host and cl/conv/winograd_strips.cl. */
#ifndef CL_CONV_WINOGRAD_TYPES_H
#define CL_CONV_WINOGRAD_TYPES_H

/* A 3 x 3 filter makes a 4 x 4 tile of outputs from 6 x 6 inputs. Transformed, each is 6 x 6. */
#define WINOGRAD_TAPS 3
#define WINOGRAD_STEP 4
#define WINOGRAD_SIDE 6

/* What a tensor's tiles are, and so their size and their transform. */
#define WINOGRAD_INPUTS 0
#define WINOGRAD_OUTPUTS 1
#define WINOGRAD_FILTERS 2
#define WINOGRAD_FLIPPED_FILTERS 3

/* A work-item takes at most this many rows and columns of every matrix. */
#define WINOGRAD_ROWS 8
#define WINOGRAD_COLUMNS 128

/* Tiles of [images, channels, height, width], whose planes are contiguous, and the 36 matrices that
 * hold them when transformed. A filter is a plane of one tile. */
struct winograd {
    int kind;
    int channels, height, width, image_stride, channel_stride;
    int reach;        /* one more than the tensor's last offset */
    int top, left;    /* where a plane's first tile starts */
    int down, across; /* tiles in a plane */
    int first, count; /* the tiles to take, which are numbered through all images */

    int rows, columns; /* of a matrix, with its padding */
    int band;          /* a work-item's rows, which divide WINOGRAD_ROWS */
    int transposed;    /* it is [tile][channel], and not [channel][tile] */
};

#endif

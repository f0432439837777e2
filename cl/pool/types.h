/* Shared by the host and the pooling kernels. */
#ifndef CL_POOL_TYPES_H
#define CL_POOL_TYPES_H

enum pool_kind {
    POOL_MAX,
    POOL_AVERAGE_PADDED, /* padding counts as zeros */
    POOL_AVERAGE_INSIDE, /* padding is left out of the mean */
};

#endif

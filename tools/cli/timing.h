/* Timing work on the device. */
#ifndef CLI_TIMING_H
#define CLI_TIMING_H

#include "console.h"

double seconds_now(void);

/* Does the work once and waits for it. Returns the seconds that count, or NaN if it failed. */
typedef double timed_fn(void *work);

/* The median over at least `seconds` and five runs, after two to warm up. NaN if a run fails. */
double median_seconds(timed_fn *run, void *work, double seconds);

/* The seconds since `start`, once the device is done; NaN after an error. */
double seconds_until_done(clamp_context *ctx, double start);

/* [m, k] @ [k, n]. The layout is "nn", "nt" or "tn": a t marks an operand that is
 * stored transposed, as in a linear layer's forward pass and weight gradient. */
struct gemm_shape {
    int64_t m, n, k;
    const char *layout;
};

/* Random operands, in the current scope. */
void product_operands(clamp_tensor *operands[2], clamp_context *ctx, struct gemm_shape shape,
                      clamp_dtype dtype);

/* Of clamp_matmul, conversions included. */
double product_seconds(clamp_tensor *operands[2], double seconds);

static inline double product_flops(struct gemm_shape shape)
{
    return 2 * (double)shape.m * (double)shape.n * (double)shape.k;
}

#endif

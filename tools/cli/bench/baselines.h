/* What the benchmarks are set beside: the device's ceilings, and CLBlast as it comes. Each gives
 * NaN after a failure, which it has reported. */
#ifndef CLI_BASELINES_H
#define CLI_BASELINES_H

#include "timing.h"

/* Of fp32 multiply-adds on registers. */
double ceiling_gflops(clamp_context *ctx);

/* Of reading and writing back a buffer far larger than any cache, in GB/s. */
double ceiling_bandwidth(clamp_context *ctx);

/* Of an fp32 Sgemm with CLBlast's own parameters. */
double stock_seconds(clamp_context *ctx, struct gemm_shape shape, double seconds);

#endif

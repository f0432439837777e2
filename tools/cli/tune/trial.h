/* Checking and timing one tuning. */
#ifndef CLI_TUNE_TRIAL_H
#define CLI_TUNE_TRIAL_H

#include "console.h"

/* The geometric mean of its GFLOP/s on products of a training step's kinds. NaN, and a failure, if
 * one of them is wrong, or if it asks for the tensor cores and they are not what multiplies. */
double try_tuning(clamp_context *ctx, const char *tuning, clamp_dtype dtype);

#endif

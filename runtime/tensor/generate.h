/* Random numbers for kernels. */
#ifndef TENSOR_GENERATE_H
#define TENSOR_GENERATE_H

#include "tensor/tensor.h"

#include "lib/random.h"

/* The context's next array of random numbers. Keep it to make the same numbers again. */
struct draw random_draw(clamp_context *ctx);

#endif

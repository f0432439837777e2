/* Any convolution, as a product with an im2col view. */
#include "blas/gemm.h"
#include "ops/conv/method.h"

static void forward(const struct conv_args *args)
{
    struct shape per_channel =
        SHAPE(tensor_dim(args->out, GROUP_AXIS), tensor_dim(args->out, CHANNEL_AXIS), 1, 1, 1);
    GEMM(.out = args->out, .a = args->weight, .b = args->in,
         .epilogue.bias = args->bias ? tensor_reshape(args->bias, per_channel) : NULL,
         .im2col = IM2COL_B, .window = &args->window);
}

static void input_grad(const struct conv_args *args)
{
    GEMM(.out = args->in, .a = tensor_transpose(args->weight, 1, 2), .b = args->out,
         .epilogue.accumulate = args->accumulate, .im2col = IM2COL_OUT, .window = &args->window);
}

static void weight_grad(const struct conv_args *args)
{
    GEMM(.out = args->weight, .a = args->out, .b = args->in,
         .epilogue.accumulate = args->accumulate, .im2col = IM2COL_B_TRANSPOSED,
         .window = &args->window);
}

const struct conv_method conv_by_gemm = {.run = {forward, input_grad, weight_grad}};

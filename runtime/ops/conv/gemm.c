/* Any convolution, as a product with an im2col view. */
#include "blas/gemm.h"
#include "ops/conv/method.h"

static clamp_tensor *bias_for(const struct conv_args *args, const clamp_tensor *image)
{
    struct shape per_channel =
        SHAPE(tensor_dim(image, GROUP_AXIS), tensor_dim(image, CHANNEL_AXIS), 1, 1, 1);
    return args->bias ? tensor_reshape(args->bias, per_channel) : NULL;
}

static void forward(const struct conv_args *args)
{
    GEMM(.out = args->out, .a = args->weight, .b = args->in,
         .epilogue.bias = bias_for(args, args->out), .im2col = IM2COL_B, .window = &args->window);
}

static void input_grad(const struct conv_args *args)
{
    GEMM(.out = args->in, .a = tensor_transpose(args->weight, 1, 2), .b = args->out,
         .epilogue = {bias_for(args, args->in), args->accumulate}, .im2col = IM2COL_OUT,
         .window = &args->window);
}

static void weight_grad(const struct conv_args *args)
{
    GEMM(.out = args->weight, .a = args->out, .b = args->in,
         .epilogue.accumulate = args->accumulate, .im2col = IM2COL_B_TRANSPOSED,
         .window = &args->window);
}

const struct conv_method conv_by_gemm = {.run = {forward, input_grad, weight_grad}};

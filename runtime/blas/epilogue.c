#include "blas/epilogue.h"

static struct epilogue epilogue_of(const struct gemm *gemm)
{
    return (struct epilogue){(float)gemm->alpha, gemm->epilogue.accumulate};
}

struct gemm_output gemm_output_of(const struct gemm *gemm)
{
    return (struct gemm_output){matrices_of(gemm->out), matrices_of(gemm->epilogue.bias),
                                epilogue_of(gemm)};
}

void gemm_epilogue_run(const struct gemm *gemm, const clamp_tensor *sums)
{
    const clamp_tensor *out = gemm->out, *bias = gemm->epilogue.bias;
    struct layout layout = LAYOUT_OF(out->ctx, out->shape, out, sums, bias);
    struct epilogue epilogue = epilogue_of(gemm);
    LAUNCH(out->ctx, KERNEL("gemm/pack.cl", "gemm_epilogue"), grid_for(&layout), ARG_STRUCT(layout),
           arg_tensor(out), arg_tensor(sums), arg_tensor(bias), ARG_STRUCT(epilogue));
}

void gemm_run_without_terms(const struct gemm *gemm)
{
    gemm_epilogue_run(gemm, tensor_zeros(gemm->out->ctx, CLAMP_F32, SCALAR_SHAPE));
}

bool gemm_epilogue_is_plain(const struct gemm *gemm)
{
    return gemm->alpha == 1 && !gemm->epilogue.bias;
}

/* fp16 and bf16 attention on NVIDIA's tensor cores: see cl/attention/flash_mma.cl. */
#include "blas/mma/kernels.h"
#include "blas/verify.h"
#include "ops/attention/method.h"
#include "tensor/walk.h"

#include "attention/flash_types.h"

/* [batch..., queries, 2]: each query's log-sum-exp, in two parts. */
enum { STATS = SAVED };

static int64_t widest(const struct attention_args *args)
{
    return max64(tensor_dim(args->tensors[KEY], -1), tensor_dim(args->tensors[VALUE], -1));
}

static struct mma_program program_for(const struct attention_args *args)
{
    const clamp_tensor *mask = args->tensors[MASK];
    int form = 0;
    while (FLASH_SIZE(form) < widest(args))
        form++;
    form |= (args->dtype == CLAMP_BF16) * FLASH_BF16 | (args->rows.dropout.p > 0) * FLASH_DROPOUT |
            (mask ? (int)mask->dtype + 1 : 0) * FLASH_MASK;
    return (struct mma_program){MMA_ATTENTION, form, backend_is_emulated(BACKEND_mma)};
}

/* The same call, with the tensors that the kernels stream in chunks. */
static struct attention_args in_chunks(const struct attention_args *args)
{
    static const int streamed[] = {QUERY, KEY, VALUE, OUT_GRAD};
    struct attention_args result = *args;
    for (size_t i = 0; i < COUNT_OF(streamed); i++) {
        clamp_tensor **tensor = &result.tensors[streamed[i]];
        if (*tensor)
            *tensor = tensor_alias(mma_in_chunks(tensor_as(*tensor, args->dtype)));
    }
    return result;
}

static struct flash flash_of(const struct attention_args *args)
{
    clamp_tensor *const *t = args->tensors;
    return (struct flash){(float)args->scale,
                          args->rows,
                          matrices_of(t[QUERY]),
                          matrices_of(t[KEY]),
                          matrices_of(t[VALUE]),
                          matrices_of(t[MASK]),
                          matrices_of(t[OUT]),
                          matrices_of(t[OUT_GRAD]),
                          matrices_of(t[GRADS + QUERY]),
                          matrices_of(t[GRADS + KEY]),
                          matrices_of(t[GRADS + VALUE])};
}

static int64_t count_groups(const struct attention_args *args, int64_t kept_rows)
{
    return shape_product(args->scores, 0, args->scores.rank - 2) * ceil_div(kept_rows, FLASH_ROWS);
}

static struct shape per_query(const struct attention_args *args, int64_t values)
{
    struct shape shape = args->scores;
    shape.dims[shape.rank - 1] = values;
    return shape;
}

#define INPUT_ARGS(t)                                                                              \
    arg_tensor((t)[QUERY]), arg_tensor((t)[KEY]), arg_tensor((t)[VALUE]), arg_tensor((t)[MASK])

static void forward(struct attention_args *given)
{
    clamp_context *ctx = given->ctx;
    if (given->recorded)
        given->tensors[STATS] = tensor_new(ctx, CLAMP_F32, per_query(given, 2));
    struct mma_program program = program_for(given);
    struct attention_args args = in_chunks(given);
    struct flash f = flash_of(&args);
    int64_t groups = count_groups(&args, args.rows.queries);
    LAUNCH(ctx, mma_kernel(ctx, program, "flash_forward"), grid_groups(groups),
           arg_tensor(args.tensors[OUT]), arg_tensor(args.tensors[STATS]), INPUT_ARGS(args.tensors),
           ARG_STRUCT(f), MMA_ARGS(ctx, program, groups));
}

static void backward_slice(const struct attention_args *given)
{
    clamp_context *ctx = given->ctx;
    struct mma_program program = program_for(given);
    struct attention_args args = in_chunks(given);
    clamp_tensor *const *t = args.tensors, *const *grads = &t[GRADS];
    struct flash f = flash_of(&args);
    clamp_tensor *all_stats = tensor_new_for(ctx, CLAMP_F32, per_query(&args, 4), LIFETIME_SCRATCH);
    clamp_tensor *score_grads =
        grads[MASK] ? tensor_new_for(ctx, CLAMP_F32, args.scores, LIFETIME_SCRATCH) : NULL;

    int64_t groups = count_groups(&args, args.rows.queries);
    LAUNCH(ctx, mma_kernel(ctx, program, "flash_query_grads"), grid_groups(groups),
           arg_tensor(grads[QUERY]), arg_whole(all_stats), arg_tensor(t[STATS]), arg_tensor(t[OUT]),
           arg_tensor(t[OUT_GRAD]), INPUT_ARGS(t), ARG_STRUCT(f), MMA_ARGS(ctx, program, groups));

    groups = grads[KEY] || grads[VALUE] || score_grads ? count_groups(&args, args.rows.keys) : 0;
    LAUNCH(ctx, mma_kernel(ctx, program, "flash_key_grads"), grid_groups(groups),
           arg_tensor(grads[KEY]), arg_tensor(grads[VALUE]), arg_tensor(score_grads),
           arg_whole(all_stats), arg_tensor(t[OUT_GRAD]), INPUT_ARGS(t), ARG_STRUCT(f),
           MMA_ARGS(ctx, program, groups));
    if (score_grads)
        attention_add_mask_gradient(grads[MASK], score_grads);
}

/* Only a mask's gradient needs memory for scores. */
static void backward(const struct attention_args *args)
{
    if (args->tensors[GRADS + MASK])
        attention_slice_batch(args, backward_slice);
    else
        backward_slice(args);
}

/* ---- The first-use test ---- */

/* Runs both passes of a method, on results of its own. */
static struct attention_args run_method(struct attention_args args,
                                        const struct attention_method *method)
{
    clamp_tensor **t = args.tensors, *out_grad = t[OUT_GRAD];
    t[OUT] = tensor_new(args.ctx, args.dtype, out_grad->shape);
    t[OUT_GRAD] = NULL;
    if (clamp_ok(args.ctx))
        method->forward(&args);
    t[OUT_GRAD] = out_grad;
    for (int i = QUERY; i <= VALUE; i++)
        t[GRADS + i] = tensor_new(args.ctx, CLAMP_F32, t[i]->shape);
    if (t[MASK] && dtype_is_float(t[MASK]->dtype))
        t[GRADS + MASK] = tensor_zeros(args.ctx, CLAMP_F32, args.scores);
    if (clamp_ok(args.ctx))
        method->backward(&args);
    return args;
}

/* A ragged, causal head of several blocks, against the method that is made of GEMMs. */
bool attention_flash_test(clamp_context *ctx, const void *subject)
{
    enum { LENGTH = 2 * FLASH_ROWS + 8 };
    int form = ((const struct mma_program *)subject)->form;
    struct scope_mark mark = scope_mark(ctx);
    struct attention_args args = {ctx,
                                  form & FLASH_BF16 ? CLAMP_BF16 : CLAMP_F16,
                                  0.5,
                                  true,
                                  SHAPE(LENGTH, LENGTH),
                                  {LENGTH, LENGTH, .causal = true}};
    if (form & FLASH_DROPOUT)
        args.rows.dropout = (struct dropout_mask){.p = 0.5f, .gain = 2};
    static const int inputs[] = {QUERY, KEY, VALUE, OUT_GRAD};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        args.tensors[inputs[i]] =
            verify_uniform(ctx, args.dtype, SHAPE(LENGTH, FLASH_SIZE(form) - MMA_CHUNK), (int)i, 1);
    if (FLASH_MASK_TYPE(form) >= 0)
        args.tensors[MASK] = verify_uniform(ctx, FLASH_MASK_TYPE(form), args.scores, 4, 4);

    struct attention_args actual = run_method(args, &attention_flash);
    struct attention_args expected = run_method(args, &attention_by_gemm);
    double share = args.dtype == CLAMP_BF16 ? 0x1p-5 : 0x1p-8; /* eight roundings */
    bool alike = clamp_ok(ctx);
    for (int i = OUT; alike && i < SAVED; i++)
        alike = !actual.tensors[i] || verify_alike(actual.tensors[i], expected.tensors[i], share);
    scope_unwind(ctx, mark);
    return alike;
}

static bool supports(clamp_context *ctx, const void *problem)
{
    const struct attention_args *args = problem;
    return dtype_is_16_bit(args->dtype) && tensor_count(args->tensors[KEY]) > 0 &&
           tensor_count(args->tensors[OUT]) > 0 && widest(args) <= FLASH_MAX_SIZE &&
           backend_prepare(ctx, BACKEND_mma) &&
           mma_is_proven(ctx, program_for(args), attention_flash_test);
}

const struct attention_method attention_flash = {
    .method = {CAP_GPU_KERNELS, supports},
    .reads = READS_INPUTS | READS_OUTPUT,
    .any_length = true,
    .forward = forward,
    .backward = backward,
};

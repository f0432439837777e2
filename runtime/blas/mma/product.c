#include "blas/mma/product.h"

#include "blas/verify.h"

#include <math.h>

/* ---- The plan. Its costs are estimates, in steps of the largest tile: none has been timed ---- */

static const struct tile {
    int form;
    double step_cost; /* a smaller tile loads more for each multiplication */
} tiles[] = {{0, 1}, {MMA_HALF_M, 0.62}, {MMA_HALF_M | MMA_HALF_N, 0.42}};

/* To start and finish a work-group; and if it is split, to move its part and to launch the sum. */
enum { FIXED_STEPS = 5, PART_STEPS = 10, LAUNCH_STEPS = 10 };

enum { MIN_SPLIT_STEPS = 8, MAX_SPLIT_GROUPS_PER_UNIT = 6 };

/* A multiprocessor needs a second work-group to hide the first one's waits. */
#define MIN_LOAD 1.5

static int64_t count_tiles(int form, struct gemm_size size, int64_t batches)
{
    return batches * ceil_div(size.m, MMA_TILE_M(form)) * ceil_div(size.n, MMA_TILE_N(form));
}

/* The best number of splits with this tile, and what it costs the busiest multiprocessor. */
static double plan_splits(const clamp_context *ctx, const struct tile *tile, struct gemm_size size,
                          int64_t batches, int64_t *best)
{
    int64_t units = ctx->device->info->compute_units, steps = ceil_div(size.k, MMA_STEP);
    int64_t groups = count_tiles(tile->form, size, batches);
    int64_t most = min64(steps / MIN_SPLIT_STEPS, MAX_SPLIT_GROUPS_PER_UNIT * units / groups);
    double least = INFINITY;
    for (int64_t splits = 1; splits <= max64(most, 1); splits++) {
        int64_t each = ceil_div(steps, splits) + FIXED_STEPS + (splits > 1 ? PART_STEPS : 0);
        double load = fmax((double)ceil_div(groups * splits, units), MIN_LOAD);
        double cost = load * tile->step_cost * (double)each + (splits > 1 ? LAUNCH_STEPS : 0);
        if (cost < least) {
            least = cost;
            *best = splits;
        }
    }
    return least;
}

/* With any tile if `tile` is negative. */
static struct mma_plan plan_for(clamp_context *ctx, struct gemm_size size, int64_t batches,
                                int tile)
{
    const struct mma_state *state = mma_state(ctx);
    if (state && state->forced)
        return *state->forced;
    struct mma_plan best = {0, 1};
    double least = INFINITY;
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        int64_t splits = 1;
        double cost = tile < 0 || tile == tiles[i].form
                          ? plan_splits(ctx, &tiles[i], size, batches, &splits)
                          : INFINITY;
        if (cost < least) {
            least = cost;
            best = (struct mma_plan){tiles[i].form, splits};
        }
    }
    return best;
}

static int tile_of(struct mma_program program)
{
    return program.form & (MMA_HALF_M | MMA_HALF_N);
}

bool mma_choose_program(struct mma_program *program, const struct gemm *gemm, struct gemm_size size,
                        int64_t batches)
{
    clamp_context *ctx = gemm->out->ctx;
    if (!clamp_ok(ctx) || !mma_check_shape(ctx))
        return false;
    program->form |=
        plan_for(ctx, size, batches, -1).tile | (gemm->a->dtype == CLAMP_BF16) * MMA_BF16;
    if (mma_is_proven(ctx, *program, mma_product_test))
        return true;
    backend_give_up(ctx, BACKEND_mma);
    gemm_run(*gemm);
    return false;
}

/* ---- The launch ---- */

static bool stores_vectors(const struct destination *to)
{
    const struct gemm_output *output = &to->output;
    return !to->gemm->im2col && output->out.column_stride == 1 && output->bias.row_stride == 0 &&
           output->out.row_stride % to->gemm->out->ctx->device->shape.width == 0;
}

static void launch_splits(const struct mma_product *product, struct mma_program program,
                          const struct destination *to, int64_t splits, int64_t split_length)
{
    clamp_context *ctx = product->a->ctx;
    struct gemm_size size = {to->output.out.rows, to->output.out.columns};
    int64_t groups = count_tiles(program.form, size, splits * product->batches);
    struct matrices a_layout = matrices_of(product->a), b_layout = matrices_of(product->b);
    LAUNCH(ctx, mma_kernel(ctx, program, "mma_multiply"), grid_groups(groups),
           OUTPUT_ARGS(to->gemm, to->output), ARG_STRUCT(to->columns), arg_int(stores_vectors(to)),
           arg_tensor(product->a), ARG_STRUCT(a_layout), arg_tensor(product->b),
           ARG_STRUCT(b_layout), ARG_STRUCT(product->windows), arg_int(product->batches),
           arg_int(product->k), arg_int(split_length), MMA_ARGS(ctx, program, groups));
}

void mma_multiply(const struct mma_product *product, struct mma_program program)
{
    clamp_context *ctx = product->a->ctx;
    if (!clamp_ok(ctx))
        return;
    struct gemm_size size = {product->to.output.out.rows, product->to.output.out.columns,
                             product->k};
    struct mma_plan plan = plan_for(ctx, size, product->batches, tile_of(program));
    int64_t length = round_up(ceil_div(size.k, plan.splits), MMA_STEP);
    if (length >= size.k) {
        launch_splits(product, program, &product->to, 1, size.k);
        return;
    }
    int64_t splits = ceil_div(size.k, length);
    clamp_tensor *parts = tensor_new_for(
        ctx, CLAMP_F32, SHAPE(splits, product->batches, size.m, size.n), LIFETIME_SCRATCH);
    const struct gemm bare = {parts, .alpha = 1};
    struct destination to = destination_of(&bare);
    launch_splits(product, program, &to, splits, length);
    gemm_sum_splits(&product->to, parts);
}

/* ---- The first-use test ---- */

/* A product is ragged, past one tile, and goes round every ring. It is made whole and in splits. */
bool mma_product_test(clamp_context *ctx, const void *subject)
{
    const struct mma_program *program = subject;
    struct mma_state *state = mma_state(ctx);
    if (!state)
        return false;
    int form = program->form, layout = (form & MMA_A_TRANSPOSED) | (~form & MMA_B_TRANSPOSED);
    gemm_fn *run = program->emulated ? mma_backend.run_emulated : mma_backend.run;
    clamp_dtype dtype = form & MMA_BF16 ? CLAMP_BF16 : CLAMP_F16;
    struct gemm_size size = {MMA_TILE_M(form) + 3, MMA_TILE_N(form) + 4, 4 * MMA_STEP + 5};
    const struct mma_plan *outer = state->forced;
    bool exact = true;
    for (struct mma_plan plan = {tile_of(*program), 1}; exact && plan.splits <= 2; plan.splits++) {
        state->forced = &plan;
        if (form & MMA_B_GATHERED)
            exact = gemm_conv_is_exact(ctx, run, dtype, size.m, form & MMA_B_TRANSPOSED);
        else
            exact = gemm_layout_is_exact(ctx, run, dtype, size,
                                         layout | (plan.splits == 1) * GEMM_WITH_EPILOGUE);
    }
    state->forced = outer;
    return exact;
}

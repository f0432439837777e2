/* What GPU drivers do and PoCL does not, injected beneath the OpenCL calls. */
#include "support/network.h"

#include "device/shim/shim.h"

enum { IDLE_BYTES = 1 << 24 };

/* A product borrows three of them as scratch memory. */
static void leave_idle_buffers(clamp_context *other)
{
    clamp_scope_begin(other, NULL);
    for (int i = 0; i < 4; i++)
        clamp_zeros(other, CLAMP_U8, CLAMP_DIMS(IDLE_BYTES));
    clamp_scope_end(other, NULL);
}

static double square_of_three(clamp_context *other)
{
    clamp_tensor *x = clamp_from_host(other, CLAMP_F32, CLAMP_DIMS(1, 1), &(float){3});
    return clamp_tensor_item(clamp_matmul(x, x));
}

static const char *const enqueues[] = {"clEnqueueWriteBuffer", "clEnqueueReadBuffer", "gemm_pack",
                                       "XgemmStridedBatched"};

TEST(a_lazy_allocation_that_fails_empties_the_pool_and_is_retried)
{
    clamp_context *other = clamp_open(NULL);
    for (size_t i = 0; i < COUNT_OF(enqueues); i++) {
        leave_idle_buffers(other);
        shim = (struct shim){.full_at = enqueues[i]};
        CHECKF(square_of_three(other) == 9, "%s: %s", enqueues[i], clamp_error_message(other));
        CHECKF(shim.failed_call && !shim.full_at, "%s was not retried", enqueues[i]);
        CHECK(clamp_context_counters(other)->bytes < (uint64_t)4 * IDLE_BYTES);
    }
    shim = (struct shim){0};
    clamp_close(&other);
}

TEST(memory_that_stays_full_is_an_error_that_can_be_cleared)
{
    clamp_context *other = clamp_open(NULL);
    for (size_t i = 0; i < COUNT_OF(enqueues); i++) {
        leave_idle_buffers(other);
        shim = (struct shim){.full_at = enqueues[i], .stays_full = true};
        CHECK(isnan(square_of_three(other)));
        CHECK_ERROR_IN(other, CLAMP_ERROR_MEMORY, "out of memory", "MB in use", "smaller batch");
        shim = (struct shim){0};
        CHECK_EQ(square_of_three(other), 9);
    }
    clamp_close(&other);
}

TEST(queued_work_that_found_no_memory_ends_the_context)
{
    for (int by_event = 0; by_event < 2; by_event++) {
        clamp_context *other = clamp_open(NULL);
        clamp_from_host(other, CLAMP_F32, CLAMP_SCALAR, &(float){1});
        shim = (struct shim){.queued_status = CL_MEM_OBJECT_ALLOCATION_FAILURE};
        if (by_event)
            clamp_from_host(other, CLAMP_F32, CLAMP_SCALAR, &(float){2});
        else
            clamp_sync(other);
        CHECK(!clamp_clear_error(other));
        CHECK_ERROR_IN(other, CLAMP_ERROR_DEVICE, "out of memory", "work was lost");
        clamp_close(&other);
        shim = (struct shim){0};
    }
}

TEST(a_lost_context_is_final_and_a_new_one_works)
{
    clamp_context *other = clamp_open(NULL);
    shim = (struct shim){.countdown = 2, .status = -9999, .queue_only = true, .for_good = true};
    CHECK(isnan(square_of_three(other)));
    CHECK(!clamp_clear_error(other));
    CHECK_ERROR_IN(other, CLAMP_ERROR_DEVICE, "illegal memory access", "cannot be used again");
    clamp_close(&other);

    shim = (struct shim){0};
    other = clamp_open(NULL);
    CHECK_EQ(square_of_three(other), 9);
    clamp_close(&other);
}

enum { PARAMETERS = 7, EACH = 20000, MAX_ALLOCATION = 200000 };

static clamp_tensor *sum_of_squares(void *model)
{
    clamp_tensor *total = NULL, *w;
    for (int i = 0; (w = clamp_model_parameter_at(model, i)); i++) {
        clamp_tensor *part = clamp_mean(clamp_mul(w, w), CLAMP_ALL_AXES, false);
        total = total ? clamp_add(total, part) : part;
    }
    return total;
}

static clamp_model *train_wide_model(clamp_context *other, clamp_level level, double *grad_norm)
{
    clamp_model *model = clamp_model_new(other);
    for (int i = 0; i < PARAMETERS; i++)
        clamp_model_add_parameter(model, (char[]){(char)('a' + i), 0},
                                  clamp_normal(other, CLAMP_F32, CLAMP_DIMS(EACH + i), 0, 1));
    clamp_optim *adamw = clamp_adamw_new(model, NULL);
    clamp_optim_set_ema(adamw, 0.9);
    clamp_trainer *trainer = clamp_trainer_new(adamw, CLAMP_TRAINER_OPTS(.level = level));
    for (int step = 0; step < 3; step++)
        clamp_trainer_step(trainer, sum_of_squares, model);
    *grad_norm = clamp_optim_grad_norm(adamw);
    CHECKF(clamp_trainer_stats(trainer)->applied == 3, "%s", clamp_error_message(other));
    return model;
}

TEST(a_model_larger_than_one_allocation_trains_to_the_same_bits)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        double whole_norm, split_norm;
        clamp_context *roomy = clamp_open(NULL);
        clamp_model *whole = train_wide_model(roomy, level, &whole_norm);
        shim = (struct shim){.max_allocation = MAX_ALLOCATION};
        clamp_context *tight = clamp_open(NULL);
        clamp_model *split = train_wide_model(tight, level, &split_norm);
        CHECK(shim.largest_buffer <= MAX_ALLOCATION);
        CHECK(same_weights(whole, split));
        CHECK_NEAR(split_norm, whole_norm, 1e-6 * whole_norm);

        clamp_zeros(tight, CLAMP_F32, CLAMP_DIMS(MAX_ALLOCATION));
        CHECK_ERROR_IN(tight, CLAMP_ERROR_MEMORY, "in one piece");
        shim = (struct shim){0};
        clamp_close(&tight);
        clamp_close(&roomy);
    }
}

static clamp_tensor *ones(clamp_context *other, int64_t rows, int64_t columns)
{
    return clamp_expand(clamp_full(other, CLAMP_F32, CLAMP_DIMS(1, 1), 1),
                        CLAMP_DIMS(rows, columns));
}

/* Padded to CLBlast's tiles, each thin operand would have far more than 2^31 elements. */
TEST(clblast_never_gets_a_size_past_its_32_bit_indices)
{
    clamp_context *other = clamp_open(NULL);
    CHECK_EQ(square_of_three(other), 9);
    clamp_tuning_set(other, "SIDE=4096 DEPTH=4096");
    CHECK_EQ(square_of_three(other), 9);
    shim = (struct shim){.skip_kernels = true};
    clamp_matmul(ones(other, 1, CLAMP_MAX_ELEMENTS), ones(other, CLAMP_MAX_ELEMENTS, 1));
    clamp_matmul(ones(other, 44700, 44700), ones(other, 44700, 1));
    CHECKF(clamp_sync(other), "%s", clamp_error_message(other));
    CHECK(shim.largest_buffer / sizeof(float) < INT32_MAX / 16);

    clamp_matmul(ones(other, 50000, 1), ones(other, 1, 50000));
    CHECK_ERROR_IN(other, CLAMP_ERROR_ARGUMENT, "elements");
    shim = (struct shim){0};
    clamp_close(&other);
}

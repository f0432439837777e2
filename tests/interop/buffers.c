/* Sharing a queue and buffers with a program. */
#include "interop/own.h"
#include "support/network.h"
#include "support/program.h"

#include <time.h>

static cl_uint references_to(cl_mem buffer)
{
    cl_uint count = 0;
    clamp_sync(ctx);
    clGetMemObjectInfo(buffer, CL_MEM_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count;
}

static cl_device_id shared_device(void)
{
    cl_device_id device = NULL;
    clGetCommandQueueInfo(clamp_context_queue(ctx), CL_QUEUE_DEVICE, sizeof(cl_device_id), &device,
                          NULL);
    return device;
}

static void check_a_product_on(cl_command_queue queue, int index)
{
    clamp_context *guest = clamp_open_queue(queue, NULL);
    CHECK(clamp_context_queue(guest) == queue);
    CHECK(clamp_ok(guest) && clamp_context_device(guest)->index == index);
    float values[] = {1, 2, 3, 4};
    cl_mem buffer = clCreateBuffer(context_of(queue), CL_MEM_READ_WRITE, sizeof values, NULL, NULL);
    clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof values, values, 0, NULL, NULL);
    clamp_tensor *x = clamp_from_buffer(guest, CLAMP_F32, CLAMP_DIMS(2, 2), buffer, 0);
    CHECKF(clamp_matmul_into(x, x, x, NULL), "%s", clamp_error_message(guest));
    clamp_close(&guest);

    /* Both are still the program's. */
    CHECK_EQ(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL),
             0);
    CHECK(values[0] == 7 && values[1] == 10 && values[2] == 15 && values[3] == 22);
    clReleaseMemObject(buffer);
}

static void check_a_queue_on(cl_device_id device, int index)
{
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    check_a_product_on(queue, index);

    /* PoCL's threads release a command's reference some time after they report it done. */
    cl_uint references = 0;
    for (int tries = 0; references != 1 && tries < 10000; tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        clGetCommandQueueInfo(queue, CL_QUEUE_REFERENCE_COUNT, sizeof references, &references,
                              NULL);
    }
    CHECK_EQ(references, 1);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

TEST(a_context_works_on_the_programs_queue_and_gives_it_back)
{
    check_a_queue_on(shared_device(), clamp_context_device(ctx)->index);
}

TEST(a_sub_device_serves_too)
{
    static const cl_device_partition_property one_unit[] = {
        CL_DEVICE_PARTITION_BY_COUNTS, 1, CL_DEVICE_PARTITION_BY_COUNTS_LIST_END, 0};
    static cl_device_id part; /* never released: PoCL's threads use it without a reference */
    if (clCreateSubDevices(shared_device(), one_unit, 1, &part, NULL) != CL_SUCCESS) {
        const clamp_device_info *info = clamp_context_device(ctx);
        CHECK(info->kind != CLAMP_DEVICE_CPU || info->compute_units == 1);
        return;
    }
    check_a_queue_on(part, -1);
}

TEST(queues_that_cannot_serve_are_refused)
{
    cl_command_queue ours = clamp_context_queue(ctx);
    cl_command_queue unordered = clCreateCommandQueue(context_of(ours), shared_device(),
                                                      CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    const struct {
        cl_command_queue queue;
        const char *device, *message;
    } cases[] = {
        {NULL, NULL, "not a command queue"},
        {unordered, NULL, unordered ? "must be in order" : "not a command queue"},
        {ours, "cpu", "the queue decides the device"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_context *guest =
            clamp_open_queue(cases[i].queue, CLAMP_OPEN_OPTS(.device = cases[i].device));
        CHECK_ERROR_IN(guest, CLAMP_ERROR_ARGUMENT, cases[i].message);
        CHECK(!clamp_ok(guest) && !clamp_context_queue(guest));
        clamp_close(&guest);
    }
    if (unordered)
        clReleaseCommandQueue(unordered);
}

TEST(a_buffer_is_shared_and_held_while_a_view_lives)
{
    float values[] = {9, 1, 2, 3, 4, 9};
    cl_mem buffer = own_buffer(CL_MEM_COPY_HOST_PTR, sizeof values, values);
    uint64_t bytes = clamp_context_counters(ctx)->bytes;
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *x = clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(2, 2), buffer, 1);
    clamp_tensor *row = clamp_scope_end(ctx, clamp_slice(x, 0, 1, 2, 1));
    CHECK_EQ(references_to(buffer), 2);
    CHECK_EQ(clamp_context_counters(ctx)->bytes, bytes);
    int64_t offset = 0;
    CHECK(clamp_tensor_buffer(row, &offset) == buffer && offset == 3);

    clEnqueueWriteBuffer(clamp_context_queue(ctx), buffer, CL_FALSE, 3 * sizeof(float),
                         sizeof(float), values, 0, NULL, NULL);
    CHECK_VALUES(row, 0, 9, 4);
    clamp_release(&row);
    CHECK_EQ(references_to(buffer), 1);
    clReleaseMemObject(buffer);
}

TEST(buffers_that_cannot_serve_are_refused)
{
    cl_mem buffer = own_buffer(CL_MEM_READ_WRITE, 16, NULL);
    clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(4), buffer, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "needs 20 bytes, but the buffer has 16");
    clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(2), buffer, -1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "offset -1");
    clamp_from_buffer(ctx, CLAMP_U8, CLAMP_DIMS(2), buffer, INT64_MAX);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "sub-buffer");
    clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(2), NULL, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "not an OpenCL buffer");
    CHECK_EQ(references_to(buffer), 1);

    clamp_context *other = clamp_open(NULL);
    clamp_from_buffer(other, CLAMP_F32, CLAMP_DIMS(4), buffer, 0);
    CHECK_ERROR_IN(other, CLAMP_ERROR_ARGUMENT, "another cl_context");
    clamp_close(&other);
    clReleaseMemObject(buffer);

    buffer = own_buffer(CL_MEM_WRITE_ONLY, 16, NULL);
    clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(4), buffer, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "CL_MEM_WRITE_ONLY");
    clReleaseMemObject(buffer);
}

TEST(a_buffer_without_its_offset_or_strides_is_not_given_out)
{
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 2, 3, 4);
    CHECK(!clamp_tensor_buffer(clamp_slice(x, 0, 1, 2, 1), NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "starts at element 2");
    CHECK(!clamp_tensor_buffer(clamp_transpose(x, 0, 1), NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_contiguous");

    float values[4] = {0};
    cl_mem buffer = clamp_tensor_buffer(clamp_contiguous(clamp_transpose(x, 0, 1)), NULL);
    clEnqueueReadBuffer(clamp_context_queue(ctx), buffer, CL_TRUE, 0, sizeof values, values, 0,
                        NULL, NULL);
    CHECK(values[1] == 3 && values[2] == 2);
    CHECK(clamp_tensor_buffer(clamp_contiguous(x), NULL) == clamp_tensor_buffer(x, NULL));
}

TEST(a_read_only_buffer_is_never_written)
{
    cl_mem buffer = own_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, 8, (float[]){1, 2});
    clamp_tensor *x = clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(2), buffer, 0);
    clamp_tensor *row = clamp_reshape(x, CLAMP_DIMS(1, 2)), *ours = VECTOR(CLAMP_F32, 5, 6);
    clamp_tensor_assign(x, ours);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "read-only");
    clamp_tensor_write(row, CLAMP_F32, (float[]){0, 0}, 2);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "read-only");
    clamp_matmul_into(row, VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 2), row, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "read-only");
    clamp_model_adopt_parameter(clamp_model_new(ctx), "w", x, ours, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "weights of w is read-only");
    CHECK_VALUES(clamp_add(x, ours), 0, 6, 8);
    clReleaseMemObject(buffer);
}

TEST(a_buffer_that_the_host_may_not_touch_is_read_and_written)
{
    cl_mem buffer = own_buffer(CL_MEM_HOST_NO_ACCESS, 8, NULL);
    clamp_tensor *x = clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(2), buffer, 0);
    clamp_tensor_write(x, CLAMP_F32, (float[]){3, 4}, 2);
    CHECK_VALUES(x, 0, 3, 4);
    clReleaseMemObject(buffer);
}

TEST(a_cast_within_one_buffer_or_its_sub_buffer_reads_before_it_writes)
{
    enum { COUNT = 20000, ORIGIN = 4096 };
    clamp_tensor *values = clamp_uniform(ctx, CLAMP_F16, CLAMP_DIMS(COUNT), -1, 1);
    cl_mem whole = own_buffer(CL_MEM_READ_WRITE, ORIGIN + COUNT * sizeof(float), NULL);
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                    &(cl_buffer_region){ORIGIN, COUNT * sizeof(float)}, NULL);
    for (int sub = 0; sub < 2; sub++) {
        clamp_tensor *narrow =
            clamp_from_buffer(ctx, CLAMP_F16, CLAMP_DIMS(COUNT), whole, ORIGIN / 2);
        clamp_tensor *wide = clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(COUNT),
                                               sub ? part : whole, sub ? 0 : ORIGIN / 4);
        clamp_tensor_assign(narrow, values);
        clamp_tensor_assign(wide, narrow);
        CHECK(same_bits(wide, clamp_cast(values, CLAMP_F32)));
    }
    clReleaseMemObject(part);
    clReleaseMemObject(whole);
}

TEST(backward_never_adds_into_the_programs_buffer)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1, 2), true);
    clamp_tensor *seed = own_copy(VECTOR(CLAMP_F32, 1, 1), 0), *y = clamp_mul_scalar(x, 2);
    clamp_backward_with(clamp_add(y, y), CLAMP_BACKWARD_OPTS(.grad = seed));
    CHECK_VALUES(clamp_grad(x), 0, 4, 4);
    CHECK_VALUES(seed, 0, 1, 1);
}

TEST(a_write_of_the_programs_own_reaches_the_cached_cast_and_stops_a_stale_backward)
{
    clamp_model *model = model_of(VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 1));
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    clamp_tensor *w = clamp_model_get(model, "w");
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *stale = clamp_matmul(w, w);
    clEnqueueWriteBuffer(clamp_context_queue(ctx), clamp_tensor_buffer(w, NULL), CL_TRUE, 0,
                         sizeof(float), &(float){3}, 0, NULL, NULL);
    CHECK(clamp_tensor_mark_written(w));
    CHECK_VALUES(clamp_matmul(w, w), 0, 9);
    clamp_autocast_end(ctx);
    clamp_backward(stale);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "overwritten");
}

TEST(a_write_through_a_second_wrap_stops_only_the_backward_that_reads_it)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true);
    clamp_tensor *arenas[] = {own_copy(VECTOR(CLAMP_F32, 2, 3), 0), VECTOR(CLAMP_F32, 2, 3)};
    for (size_t i = 0; i < COUNT_OF(arenas); i++) {
        clamp_tensor *of_both = clamp_sum(clamp_mul(x, arenas[i]), CLAMP_ALL_AXES, false);
        cl_mem buffer = clamp_tensor_buffer(arenas[i], NULL);
        clamp_tensor *of_first =
            clamp_mul(x, clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(1), buffer, 0));
        clamp_tensor_write(clamp_from_buffer(ctx, CLAMP_F32, CLAMP_DIMS(1), buffer, 1), CLAMP_F32,
                           &(float){9}, 1);
        CHECK(clamp_backward(of_first));
        clamp_backward(of_both);
        CHECK_ERROR(CLAMP_ERROR_ORDER, "overwritten");
    }
}

TEST(a_product_adds_to_a_parameters_master)
{
    clamp_model *model = model_of(VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 2049));
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
    clamp_tensor *w = clamp_model_get(model, "w"), *two = VALUES(CLAMP_F16, CLAMP_DIMS(1, 1), 2);
    clamp_matmul_into(w, two, two, CLAMP_MATMUL_OPTS(.accumulate = 1));
    CHECK_VALUES(clamp_master(w), 0, 2053);
    CHECK_VALUES(w, 0, 2052);
}

TEST(a_product_lands_in_place_for_any_types_strides_and_alignment)
{
    enum { ROWS = 37, DEPTH = 53, COLUMNS = 29 };
    static float memory[ROWS * DEPTH + 1]; /* used from an address that no vector is aligned to */
    cl_mem host = own_buffer(CL_MEM_USE_HOST_PTR, sizeof memory - sizeof(float), memory + 1);
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        /* Small whole numbers, so every sum is exact in fp32. */
        clamp_tensor *a = clamp_from_buffer(ctx, dtype, CLAMP_DIMS(ROWS, DEPTH), host, 0);
        clamp_tensor *digits =
            clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(ROWS + COLUMNS, DEPTH), -4, 4);
        digits = clamp_cast(clamp_cast(digits, CLAMP_I32), CLAMP_F16);
        clamp_tensor_assign(a, clamp_slice(digits, 0, 0, ROWS, 1));
        clamp_tensor *b = own_copy(clamp_slice(digits, 0, ROWS, CLAMP_END, 1), 3);
        clamp_tensor *bias = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(COLUMNS), 2);
        clamp_tensor *wide = own_copy(clamp_full(ctx, dtype, CLAMP_DIMS(ROWS, COLUMNS + 2), 8), 5);
        CHECK(clamp_matmul_into(clamp_slice(wide, 1, 1, -1, 1), a, clamp_transpose(b, 0, 1),
                                CLAMP_MATMUL_OPTS(.alpha = 0.5, .bias = bias, .accumulate = 1)));

        double *left = values_of(a), *right = values_of(b), *out = values_of(wide);
        int wrong = 0;
        for (int i = 0; i < ROWS * (COLUMNS + 2); i++) {
            int row = i / (COLUMNS + 2), column = i % (COLUMNS + 2) - 1;
            bool inside = column >= 0 && column < COLUMNS;
            double sum = inside ? 10 : 8;
            for (int k = 0; inside && k < DEPTH; k++)
                sum += 0.5 * left[row * DEPTH + k] * right[column * DEPTH + k];
            wrong += out[i] != round_to_dtype(sum, dtype);
        }
        CHECK_EQ(wrong, 0);
        free(left);
        free(right);
        free(out);
    }
    clReleaseMemObject(host);
}

TEST(a_product_of_the_wrong_shapes_is_refused)
{
    clamp_tensor *a = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_tensor *out = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 2));
    clamp_matmul_into(out, a, a, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[2, 3] @ [2, 3] does not give [2, 2]");
    clamp_matmul_into(out, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(4, 2, 2)), out, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "does not give");
    clamp_matmul_into(out, out, out, CLAMP_MATMUL_OPTS(.bias = a));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "the bias [2, 3]");
    clamp_matmul_into(out, out, clamp_cast(out, CLAMP_I32), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "float types");
}

TEST(the_example_overflows_finds_its_scale_and_learns)
{
    struct outcome outcome = program_wait(program_start("examples/own_kernels", WORDS(NULL)));
    CHECKF(outcome.status == 0, "%s", outcome.err);
    CHECK(json_field(outcome.json, "loss") < 0.02);
    CHECK(json_field(outcome.json, "skipped") > 0);
    CHECK_EQ(json_field(outcome.json, "scale"), 65536 / exp2(json_field(outcome.json, "skipped")));
}

/* Each back end's convolutions, in all three passes and with the epilogue. The values are small
 * integers, so a result must equal the double-precision reference rounded once. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for RTLD_NEXT
#include "support/test.h"

#include "blas/backend.h"
#include "blas/im2col/passes.h"

#include <dlfcn.h>

/* ---- Which back end has multiplied ---- */

static const char *const KERNELS[BACKEND_COUNT] = {
    [BACKEND_clblast] = "Xgemm", [BACKEND_x86] = "dot_multiply", [BACKEND_mma] = "mma_multiply"};
static unsigned backends_seen;

/* Stands in front of the loader's. */
cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events,
                              const cl_event *wait_list, cl_event *event)
{
    char name[128] = "";
    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    for (int id = 0; id < BACKEND_COUNT; id++)
        if (KERNELS[id] && strstr(name, KERNELS[id]))
            backends_seen |= 1u << id;
    __typeof__(clEnqueueNDRangeKernel) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    return real(queue, kernel, work_dim, offset, global_work_size, local_work_size, num_events,
                wait_list, event);
}

/* A back end or its emulation, on one type. */
struct form {
    int id;
    const char *name;
    gemm_fn *run;
    clamp_dtype dtype;
};

static bool supports(const struct gemm_backend *backend, clamp_dtype dtype)
{
    clamp_tensor *matrix = tensor_new(ctx, dtype, SHAPE(8, 8));
    return backend->supports(&(struct gemm){matrix, matrix, matrix, .alpha = 1});
}

/* All that can run here. The tensor cores and their emulation need the GPU's shape. */
static void for_each_form(void (*check)(struct form form))
{
    CHECK(clamp_tuning_get(ctx));
    for (int id = 0; id < BACKEND_COUNT; id++) {
        const struct gemm_backend *backend = gemm_backends[id];
        for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
            if (!supports(backend, dtype) || (id == BACKEND_mma && ctx->device->shape.for_cpu))
                continue;
            if (!backend->is_available || backend->is_available(ctx))
                check((struct form){id, backend->name, backend->run, dtype});
            if (backend->run_emulated)
                check((struct form){id, backend->emulated_name, backend->run_emulated, dtype});
        }
    }
}

/* ---- The reference ---- */

/* Channels are those of one group. The pairs are height and width. */
struct conv {
    int64_t images, groups, inputs, outputs, size[2], kernel[2], stride[2], padding[2], dilation[2];
};

enum { Y, X, W, TENSORS }; /* each pass writes one of them, from the other two */

static int64_t positions_along(const struct conv *c, int axis)
{
    int64_t extent = (c->kernel[axis] - 1) * c->dilation[axis] + 1;
    return (c->size[axis] + 2 * c->padding[axis] - extent) / c->stride[axis] + 1;
}

static struct shape shape_of(const struct conv *c, int which)
{
    if (which == W)
        return SHAPE(c->groups * c->outputs, c->inputs, c->kernel[0], c->kernel[1]);
    if (which == X)
        return SHAPE(c->images, c->groups * c->inputs, c->size[0], c->size[1]);
    return SHAPE(c->images, c->groups * c->outputs, positions_along(c, 0), positions_along(c, 1));
}

static clamp_tensor *integers(clamp_dtype dtype, struct shape shape)
{
    static uint64_t random;
    double *values = malloc((size_t)shape_count(shape) * sizeof *values);
    for (int64_t i = 0; i < shape_count(shape); i++)
        values[i] = floor(random_between(&random, -3, 4));
    clamp_tensor *tensor = tensor_of(dtype, (clamp_dims){shape.rank, shape.dims}, values);
    free(values);
    return tensor;
}

/* The sums of the pass that writes t[written]. The caller frees them. */
static double *reference(const struct conv *c, clamp_tensor *const *t, int written)
{
    int first = (written + 1) % TENSORS, second = (written + 2) % TENSORS;
    double *a = values_of(t[first]), *b = values_of(t[second]);
    double *sums = calloc((size_t)tensor_count(t[written]), sizeof *sums);
    int64_t height = positions_along(c, 0), width = positions_along(c, 1);
    int64_t taps = c->kernel[0] * c->kernel[1], terms = c->inputs * taps;
    for (int64_t y = 0; y < tensor_count(t[Y]); y++) {
        int64_t plane = y / (height * width), output = plane % (c->groups * c->outputs);
        for (int64_t term = 0; term < terms; term++) {
            int64_t tap = term % taps, x_plane = plane / c->outputs * c->inputs + term / taps;
            int64_t row = y / width % height * c->stride[0] - c->padding[0] +
                          tap / c->kernel[1] * c->dilation[0];
            int64_t column =
                y % width * c->stride[1] - c->padding[1] + tap % c->kernel[1] * c->dilation[1];
            if (row < 0 || row >= c->size[0] || column < 0 || column >= c->size[1])
                continue;
            int64_t at[] = {[Y] = y,
                            [X] = (x_plane * c->size[0] + row) * c->size[1] + column,
                            [W] = output * terms + term};
            sums[at[written]] += a[at[first]] * b[at[second]];
        }
    }
    free(a);
    free(b);
    return sums;
}

/* Frees `expected`. */
static void check_result(struct form form, int pass, const clamp_tensor *result, double *expected)
{
    double *actual = values_of(result);
    int64_t wrong = 0;
    for (int64_t i = 0; i < tensor_count(result); i++)
        wrong += actual[i] != round_to_dtype(expected[i], result->dtype);
    CHECKF(wrong == 0, "%s in %s, pass %d: %lld of %s wrong", form.name,
           clamp_dtype_name(form.dtype), pass, (long long)wrong, SHAPE_TEXT(result->shape));
    free(actual);
    free(expected);
}

/* A stand-in for CLBlast may launch no kernel. */
static void check_only_seen(struct form form)
{
    if (form.id == BACKEND_clblast)
        backends_seen |= 1u << BACKEND_clblast;
    CHECKF(backends_seen == 1u << form.id, "%s: the back ends with the bits %x ran", form.name,
           backends_seen);
}

/* ---- Through the GEMM interface ---- */

static struct gemm gemm_of(const struct conv *c, clamp_tensor *const *t, int written)
{
    clamp_tensor *x = as_planes(t[X], 2, c->groups), *y = as_planes(t[Y], 2, c->groups);
    clamp_tensor *w =
        tensor_reshape(t[W], SHAPE(c->groups, c->outputs, c->inputs * c->kernel[0] * c->kernel[1]));
    if (written == Y)
        return (struct gemm){y, w, x, .alpha = 1, .im2col = IM2COL_B};
    if (written == X)
        return (struct gemm){x, tensor_transpose(w, 1, 2), y, .alpha = 1, .im2col = IM2COL_OUT};
    return (struct gemm){w, y, x, .alpha = 1, .im2col = IM2COL_B_TRANSPOSED};
}

enum { BARE, ACCUMULATING, WHOLE_EPILOGUE, EPILOGUES };

static void check_pass(struct form form, const struct conv *c, int written, int epilogue)
{
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *t[TENSORS];
    for (int i = 0; i < TENSORS; i++) /* a weight's gradient is usually fp32 */
        t[i] = integers(i == W && written == W ? CLAMP_F32 : form.dtype, shape_of(c, i));
    struct gemm gemm = gemm_of(c, t, written);
    const struct window window = {2,
                                  {1, c->kernel[0], c->kernel[1]},
                                  {1, c->stride[0], c->stride[1]},
                                  {0, c->padding[0], c->padding[1]},
                                  {1, c->dilation[0], c->dilation[1]}};
    gemm.window = &window;
    gemm.epilogue.accumulate = epilogue != BARE;
    if (epilogue == WHOLE_EPILOGUE) {
        struct shape per_channel = written == W
                                       ? SHAPE(c->groups, c->outputs, 1)
                                       : SHAPE(c->groups, tensor_dim(gemm.out, 2), 1, 1, 1);
        gemm.alpha = -0.5;
        gemm.epilogue.bias = tensor_expand(integers(CLAMP_F32, per_channel), gemm.out->shape);
    }

    double *expected = reference(c, t, written), *old = values_of(gemm.out);
    double *bias = gemm.epilogue.bias ? values_of(gemm.epilogue.bias) : NULL;
    for (int64_t i = 0; i < tensor_count(gemm.out); i++)
        expected[i] =
            gemm.alpha * expected[i] + (bias ? bias[i] : 0) + (epilogue != BARE ? old[i] : 0);
    backends_seen = 0;
    form.run(&gemm);
    check_only_seen(form);
    check_result(form, written, t[written], expected);
    free(old);
    free(bias);
    clamp_scope_end(ctx, NULL);
}

static const struct conv EVERY_SETTING = {2, 2, 2, 3, {5, 6}, {2, 3}, {2, 1}, {1, 2}, {2, 2}};
static const struct conv IN_STRIPS = {1, 1, 2, 3, {4, 9}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};

static void check_small(struct form form)
{
    if (form.dtype != CLAMP_BF16)
        return;
    for (int written = 0; written < TENSORS; written++)
        check_pass(form, ctx->device->shape.for_cpu ? &IN_STRIPS : &EVERY_SETTING, written,
                   WHOLE_EPILOGUE);
    const struct conv gathered = {1, 1, 3, 17, {2, 9}, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
    if (form.id == BACKEND_x86) {
        check_pass(form, &gathered, Y, WHOLE_EPILOGUE);
        check_pass(form, &gathered, W, BARE);
    }
}

TEST(small_convolutions_are_exact)
{
    for_each_form(check_small);
}

static void check_geometries(struct form form)
{
    const struct conv convs[] = {
        EVERY_SETTING,
        IN_STRIPS,
        {3, 1, 17, 35, {7, 7}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, /* past a tile of each kernel */
        {2, 1, 16, 16, {6, 6}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}, /* nothing to pad */
        {2, 1, 9, 20, {9, 9}, {1, 1}, {2, 2}, {0, 0}, {1, 1}},
        {2, 2, 2, 3, {9, 35}, {3, 3}, {1, 2}, {1, 2}, {1, 2}}, /* strips with a stride */
        {1, 1, 3, 8, {15, 21}, {7, 7}, {2, 2}, {3, 3}, {1, 1}},
        {1, 1, 2, 3, {14, 19}, {4, 3}, {4, 3}, {3, 1}, {2, 2}}, /* phases that no tap touches */
        {1, 1, 2, 3, {11, 12}, {5, 5}, {5, 5}, {1, 0}, {1, 1}}, /* too many phases */
        {5, 1, 3, 4, {31, 33}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, /* a long sum, which is split */
        {1, 3, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {1, 1}},
    };
    for (size_t i = 0; i < COUNT_OF(convs); i++)
        for (int written = 0; written < TENSORS; written++)
            check_pass(form, &convs[i], written, (int)(i + written + form.dtype) % EPILOGUES);
}

/* The x86 back end gathers windows itself from 16 channels on. */
static void check_many_channels(struct form form)
{
    const struct conv convs[] = {
        {3, 2, 17, 19, {9, 11}, {2, 3}, {2, 1}, {1, 2}, {2, 2}},
        {1, 1, 70, 67, {5, 19}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, /* past a block and a chunk */
        {2, 1, 16, 40, {14, 19}, {4, 3}, {4, 3}, {3, 1}, {2, 2}},
        {5, 1, 18, 16, {12, 12}, {1, 1}, {2, 2}, {0, 0}, {1, 1}},
        {2, 1, 16, 16, {7, 10}, {2, 2}, {3, 3}, {0, 0}, {1, 1}}, /* rows that no window reads */
        {2, 1, 16, 16, {6, 6}, {1, 1}, {1, 1}, {2, 1}, {1, 1}},  /* windows all in the padding */
        {2, 1, 16, 16, {3, 3}, {3, 3}, {1, 1}, {9, 9}, {9, 9}},  /* too much padding */
    };
    for (size_t i = 0; i < COUNT_OF(convs) && form.id == BACKEND_x86; i++)
        for (int written = 0; written < TENSORS; written++)
            for (int epilogue = 0; epilogue < EPILOGUES; epilogue++)
                check_pass(form, &convs[i], written, epilogue);
}

LARGE_TEST(many_channels_are_exact)
{
    for_each_form(check_many_channels);
}

LARGE_TEST(every_geometry_is_exact)
{
    for_each_form(check_geometries);
}

static gemm_fn *strided_run;

static void run_in_small_tiles(const struct gemm *gemm)
{
    im2col_run_strided(gemm, strided_run, 32, 1);
}

/* Two slices of channels, and tiles of whole images or of rows that overlap. */
static void check_tiles(struct form form)
{
    const struct conv convs[] = {
        {3, 1, 11, 5, {11, 11}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {1, 2, 9, 3, {37, 19}, {3, 3}, {2, 1}, {2, 1}, {2, 1}},
    };
    strided_run = form.run;
    if (form.id != BACKEND_clblast)
        form.run = run_in_small_tiles;
    for (size_t i = 0; i < COUNT_OF(convs) && form.dtype == CLAMP_BF16; i++)
        for (int written = 0; written < TENSORS; written++)
            for (int epilogue = 0; epilogue < EPILOGUES; epilogue++)
                check_pass(form, &convs[i], written, epilogue);
}

LARGE_TEST(tiles_and_slices_are_exact)
{
    const char *tuning = clamp_tuning_get(ctx), *other;
    CHECK(clamp_tuning_set(ctx, "SIDE=64 DEPTH=64"));
    for_each_form(check_tiles);

    /* CLBlast's other kernel reads a in the other order. */
    const char *gemmk = strstr(tuning, "GEMMK=0") ? "GEMMK=1" : "GEMMK=0";
    for (int i = 0; (other = clamp_tuning_candidate(ctx, i)) && !strstr(other, gemmk); i++)
        continue;
    if (other && clamp_tuning_set(ctx, other) && clamp_tuning_set(ctx, "SIDE=64 DEPTH=64"))
        check_tiles((struct form){BACKEND_clblast, gemmk, clblast_backend.run, CLAMP_BF16});
    CHECK(clamp_tuning_set(ctx, tuning));
}

/* ---- Through the op ---- */

static void check_op(struct form form)
{
    if (form.dtype != CLAMP_BF16)
        return;
    const struct gemm_backend *backend = gemm_backends[form.id];
    bool by_default = form.id != BACKEND_clblast && form.run == backend->run;
    setenv("CLAMP_MATMUL", by_default ? "" : form.name, 1);
    clamp_tuning_set(ctx, ""); /* the back ends are chosen anew */
    const char *path = clamp_matmul_path(ctx, form.dtype);
    CHECK(path && strcmp(path, form.name) == 0);

    const struct conv *c = &EVERY_SETTING;
    clamp_tensor *t[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        t[i] = clamp_set_requires_grad(integers(form.dtype, shape_of(c, i)), i != Y);
    backends_seen = 0;
    clamp_tensor *y =
        clamp_conv2d(t[X], t[W], NULL,
                     CLAMP_CONV_OPTS(.groups = c->groups, .stride = {2, c->stride},
                                     .padding = {2, c->padding}, .dilation = {2, c->dilation}));
    check_only_seen(form);
    backends_seen = 0;
    clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = t[Y]));
    check_only_seen(form);
    for (int i = 0; i < TENSORS; i++)
        check_result(form, i, i == Y ? y : clamp_grad(t[i]), reference(c, t, i));
}

LARGE_TEST(the_op_reaches_every_back_end)
{
    for_each_form(check_op);
    unsetenv("CLAMP_MATMUL");
    clamp_tuning_set(ctx, "");
}

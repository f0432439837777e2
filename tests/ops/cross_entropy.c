#include "support/reduced.h"

#define D CLAMP_DIMS
#define OPTS CLAMP_CROSS_ENTROPY_OPTS

static clamp_tensor *run_cross_entropy(clamp_tensor **in, const void *args)
{
    return clamp_cross_entropy(in[0], in[1], args);
}

static double log_sum_exp(const double *x, int64_t classes, int64_t step)
{
    long double sum = 0; /* finite differences magnify its rounding errors */
    for (int64_t k = 0; k < classes; k++)
        sum += exp(x[k * step]);
    return log((double)sum);
}

/* With logits, or else with log-probabilities. The target is soft if it has their rank. */
static struct array class_loss(const struct array *in, const clamp_cross_entropy_opts *opts,
                               bool logits)
{
    int rank = in->rank, axis = (opts->class_axis + rank) % rank;
    int64_t dims[CLAMP_MAX_RANK], classes = in->dims[axis], step = 1, counted = 0;
    for (int i = 0; i + 1 < rank; i++) {
        dims[i] = in->dims[i + (i >= axis)];
        step *= i >= axis ? dims[i] : 1;
    }

    bool soft = in[1].rank == rank;
    double smoothing = opts->label_smoothing;
    struct array terms = array_new(rank - 1, dims);
    for (int64_t row = 0; row < terms.count; row++) {
        if (!soft && in[1].data[row] == (double)opts->ignore_index)
            continue;
        int64_t first = row / step * classes * step + row % step;
        double shift = logits ? log_sum_exp(in->data + first, classes, step) : 0;
        long double sum = 0;
        for (int64_t k = 0, at = first; k < classes; k++, at += step) {
            double target = soft ? in[1].data[at] : in[1].data[row] == (double)k;
            sum +=
                (shift - in->data[at]) * ((1 - smoothing) * target + smoothing / (double)classes);
        }
        terms.data[row] = (double)sum;
        counted++;
    }
    return array_reduced(terms, opts->reduction, counted);
}

static struct array cross_entropy_reference(const struct array *in, const void *args)
{
    return class_loss(in, args, true);
}

#define CHECK_CROSS_ENTROPY(opts, ...)                                                             \
    CHECK_OP("cross_entropy", run_cross_entropy, cross_entropy_reference, opts, {__VA_ARGS__})

TEST(labels)
{
    CHECK_CROSS_ENTROPY(OPTS(), VAR(3, 19), INDICES_BELOW(19, 3));
    CHECK_CROSS_ENTROPY(OPTS(.label_smoothing = 0.1, .ignore_index = 1), VAR(2, 3, 2),
                        INDICES_BELOW(3, 2, 2));
}

LARGE_TEST(labels_in_every_reduction_and_shape)
{
    for (clamp_reduction r = 0; r <= CLAMP_REDUCE_NONE; r++) {
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r, .class_axis = -1, .ignore_index = 0),
                            VAR(3, 101, 5), INDICES_BELOW(5, 3, 101));
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r, .label_smoothing = 1, .class_axis = 0),
                            VAR(33, 2, 3), MASK_OF(2, 3));
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), VAR(7), {INDICES, 0, 7, CLAMP_SCALAR});
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), VAR(3, 1), INDICES_BELOW(1, 3));
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), FIXED_IN(0, 1, 0, 4), INDICES_BELOW(4, 0));
    }
    CHECK_CROSS_ENTROPY(OPTS(.reduction = CLAMP_REDUCE_SUM), VAR(0, 4), INDICES_BELOW(4, 0));
}

TEST(soft_targets)
{
    CHECK_CROSS_ENTROPY(OPTS(.label_smoothing = 0.2), VAR(3, 19), VAR_IN(0, 0.2, 3, 19));
}

LARGE_TEST(soft_targets_in_every_reduction_and_shape)
{
    for (clamp_reduction r = 0; r <= CLAMP_REDUCE_NONE; r++) {
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), VAR(2, 5, 3), VAR_IN(0, 1, 2, 5, 3));
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), FIXED_IN(-2, 2, 7), VAR_IN(0, 1, 7));
        CHECK_CROSS_ENTROPY(OPTS(.reduction = r), VAR(2, 3), FIXED_IN(0, 0, 2, 3));
    }
    CHECK_CROSS_ENTROPY(OPTS(.reduction = CLAMP_REDUCE_SUM), VAR(0, 4), VAR(0, 4));
}

LARGE_TEST(many_classes)
{
    CHECK_CROSS_ENTROPY(OPTS(.label_smoothing = 0.1), VAR(2, 50257), INDICES_BELOW(50257, 2));
    CHECK_CROSS_ENTROPY(OPTS(), VAR(50257), FIXED_IN(0, 4e-5, 50257));

    /* Equal terms, whose rounding errors would all add up. */
    const int64_t classes = 1000003;
    clamp_tensor *x = clamp_full(ctx, CLAMP_F32, D(classes), -0.1);
    clamp_tensor_assign(clamp_slice(x, 0, 0, 1, 1), VECTOR(CLAMP_F32, 0));
    clamp_tensor *uniform = clamp_full(ctx, CLAMP_F32, D(classes), 1 / (double)classes);
    CHECK_VALUES(clamp_cross_entropy(x, uniform, NULL), 4e-6, log((double)classes));
}

TEST(a_masked_class_with_no_probability_adds_nothing)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 3, -INFINITY, 3), true);
    clamp_tensor *target = VECTOR(CLAMP_F16, 0.75, 0, 0.25);
    clamp_tensor *loss = clamp_cross_entropy(x, target, NULL);
    clamp_backward(loss);
    CHECK_VALUES(loss, 1e-7, log(2));
    CHECK_VALUES(clamp_grad(x), 1e-7, -0.25, 0, 0.25);
    CHECK_VALUES(clamp_cross_entropy(VECTOR(CLAMP_F16, 3, NAN, 3), target, NULL), 0, NAN);
}

static clamp_tensor *run_nll(clamp_tensor **in, const void *args)
{
    const clamp_cross_entropy_opts *opts = args;
    return clamp_nll_loss(in[0], in[1],
                          CLAMP_NLL_LOSS_OPTS(.ignore_index = opts->ignore_index,
                                              .reduction = opts->reduction,
                                              .class_axis = opts->class_axis));
}

static struct array nll_reference(const struct array *in, const void *args)
{
    return class_loss(in, args, false);
}

#define CHECK_NLL(opts, ...) CHECK_OP("nll_loss", run_nll, nll_reference, opts, {__VA_ARGS__})

TEST(nll)
{
    CHECK_NLL(OPTS(.ignore_index = 1), VAR(2, 3, 2), INDICES_BELOW(3, 2, 2));
    clamp_nll_loss(VECTOR(CLAMP_F32, -1, -2), VALUES(CLAMP_U8, CLAMP_SCALAR, 2), NULL);
    CHECK(!clamp_sync(ctx));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nll_loss#", "label 2", "from 0 to 1");
}

LARGE_TEST(nll_in_every_reduction_and_shape)
{
    for (clamp_reduction r = 0; r <= CLAMP_REDUCE_NONE; r++) {
        CHECK_NLL(OPTS(.reduction = r, .class_axis = -1), VAR(3, 5, 37), INDICES_BELOW(37, 3, 5));
        CHECK_NLL(OPTS(.reduction = r), FIXED_IN(0, 1, 0, 4), INDICES_BELOW(4, 0));
    }
}

TEST(extreme_logits)
{
    clamp_tensor *x = VALUES(CLAMP_F16, D(3, 2), 60000, -60000, 0, -INFINITY, NAN, 1);
    clamp_tensor *labels = VECTOR(CLAMP_I32, 1, 0, 1);
    CHECK_VALUES(clamp_cross_entropy(x, labels, OPTS(.reduction = CLAMP_REDUCE_NONE)), 0, 120000, 0,
                 NAN);
}

TEST(a_label_out_of_range_is_named_at_the_next_read)
{
    static const double labels[] = {3, -1, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        clamp_tensor *x = clamp_set_requires_grad(clamp_zeros(ctx, CLAMP_F32, D(2, 3)), true);
        clamp_tensor *loss = clamp_cross_entropy(x, VECTOR(CLAMP_I32, 0, labels[i]), NULL);
        CHECK(clamp_backward(loss));
        CHECK(isnan(clamp_tensor_item(loss)));
        char label[64];
        snprintf(label, sizeof label, "label %.0f at position 1", labels[i]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "cross_entropy#", label, "from 0 to 2");
        CHECK_VALUES(loss, 0, NAN);
        CHECK_VALUES(clamp_grad(x), 1e-6, -1 / 3., 1 / 6., 1 / 6., NAN, NAN, NAN);
    }
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3)), *labels = VECTOR(CLAMP_I32, 0, 1);
    clamp_cross_entropy(x, VECTOR(CLAMP_I32, 0, 1, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "labels must be [2]");
    clamp_cross_entropy(clamp_zeros(ctx, CLAMP_F32, D(2, 0)), labels, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at least one class");
    clamp_cross_entropy(x, labels, OPTS(.class_axis = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_cross_entropy(x, labels, OPTS(.label_smoothing = NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "label_smoothing");
    clamp_cross_entropy(x, labels, OPTS(.ignore_index = INT64_MAX));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "ignore_index");
    clamp_cross_entropy(x, labels, OPTS(.reduction = (clamp_reduction)3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 is not a clamp_reduction");
    clamp_cross_entropy(x, VECTOR(CLAMP_F32, 0, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "probabilities", "convert it to i32");
    clamp_cross_entropy(x, x, OPTS(.ignore_index = 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "ignore_index needs labels");
    clamp_nll_loss(x, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be i32 or u8");
    clamp_cross_entropy(NULL, labels, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "logits is NULL");
}

/* cross_entropy and nll_loss. */
#include "family.h"

static clamp_tensor *run_cross_entropy(clamp_tensor **in, const void *args)
{
    return clamp_cross_entropy(in[0], in[1], args);
}

static clamp_tensor *run_nll(clamp_tensor **in, const void *args)
{
    const clamp_cross_entropy_opts *opts = args;
    return clamp_nll_loss(in[0], in[1],
                          CLAMP_NLL_LOSS_OPTS(.ignore_index = opts->ignore_index,
                                              .reduction = opts->reduction,
                                              .class_axis = opts->class_axis));
}

/* A vector is one sample, whatever the option says. */
static int class_axis(const struct array *logits, const clamp_cross_entropy_opts *opts)
{
    return logits->rank == 1 ? 0 : array_axis(logits, opts->class_axis);
}

/* Of log-probabilities. The target is soft if it has their rank. */
static struct array nll_reference(const struct array *in, const void *args)
{
    const clamp_cross_entropy_opts *opts = args;
    int axis = class_axis(in, opts);
    int64_t dims[CLAMP_MAX_RANK], classes = in->dims[axis], counted = 0;
    for (int i = 0; i + 1 < in->rank; i++)
        dims[i] = in->dims[i + (i >= axis)];

    bool soft = in[1].rank == in->rank;
    struct array terms = array_new(in->rank - 1, dims), rows = array_to_rows(in, 1u << axis);
    struct array targets = soft ? array_to_rows(&in[1], 1u << axis) : in[1];
    real *weights = scratch_new(classes, sizeof *weights);
    real kept = K(1 - opts->label_smoothing), spread = K(opts->label_smoothing / (double)classes);
    for (int64_t row = 0; row < terms.count; row++) {
        if (!soft && targets.data[row].value == (double)opts->ignore_index)
            continue;
        for (int64_t k = 0; k < classes; k++) {
            real target =
                soft ? targets.data[row * classes + k] : K(targets.data[row].value == (double)k);
            weights[k] = r_add(r_mul(kept, target), spread);
        }
        terms.data[row] = r_neg(r_dot(rows.data + row * classes, 1, weights, 1, classes));
        counted++;
    }
    return reduce_loss(terms, opts->reduction, counted);
}

struct array cross_entropy_reference(const struct array *in, const void *args)
{
    const clamp_cross_entropy_opts *opts = args;
    struct softmax_args log_softmax = {class_axis(in, opts), true};
    return nll_reference((struct array[3]){softmax_reference(in, &log_softmax), in[1]}, opts);
}

/* Of a row, and of the part that a work-group takes at once. */
static clamp_tensor *labels_at_the_edges(clamp_context *ctx, clamp_dims shape)
{
    return clamp_from_host(ctx, CLAMP_I32, shape, (const int32_t[]){0, RAGGED - 1, 517, 1024, 3});
}

#define OPTS CLAMP_CROSS_ENTROPY_OPTS
#define CROSS_ENTROPY(opts, ...)                                                                   \
    CASE("cross_entropy", run_cross_entropy, cross_entropy_reference, opts, {__VA_ARGS__})
#define NLL(opts, ...) CASE("nll_loss", run_nll, nll_reference, opts, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    CROSS_ENTROPY(OPTS(), VAR(3, 19), INDICES_BELOW(19, 3));
    CROSS_ENTROPY(OPTS(.label_smoothing = 0.1, .ignore_index = 1), VAR(2, 3, 2),
                  INDICES_BELOW(3, 2, 2));
    CROSS_ENTROPY(OPTS(.label_smoothing = 0.2), VAR(3, 19), VAR_IN(0, 0.2, 3, 19));
    NLL(OPTS(.ignore_index = 1), VAR(2, 3, 2), INDICES_BELOW(3, 2, 2));
}

static void large(struct visitor visitor)
{
    for (clamp_reduction r = 0; r <= CLAMP_REDUCE_NONE; r++) {
        CROSS_ENTROPY(OPTS(.reduction = r, .class_axis = -1, .ignore_index = 0), VAR(3, 101, 5),
                      INDICES_BELOW(5, 3, 101));
        CROSS_ENTROPY(OPTS(.reduction = r, .label_smoothing = 1, .class_axis = 0), VAR(33, 2, 3),
                      MASK_OF(2, 3));
        CROSS_ENTROPY(OPTS(.reduction = r), VAR(7), {INDICES, 0, 7, CLAMP_SCALAR});
        CROSS_ENTROPY(OPTS(.reduction = r), VAR(3, 1), INDICES_BELOW(1, 3));
        CROSS_ENTROPY(OPTS(.reduction = r), FIXED_IN(0, 1, 0, 4), INDICES_BELOW(4, 0));
        CROSS_ENTROPY(OPTS(.reduction = r), VAR(2, 5, 3), VAR_IN(0, 1, 2, 5, 3));
        CROSS_ENTROPY(OPTS(.reduction = r), FIXED_IN(-2, 2, 7), VAR_IN(0, 1, 7));
        CROSS_ENTROPY(OPTS(.reduction = r), VAR(2, 3), FIXED_IN(0, 0, 2, 3));
        NLL(OPTS(.reduction = r, .class_axis = -1), VAR(3, 5, 37), INDICES_BELOW(37, 3, 5));
        NLL(OPTS(.reduction = r), FIXED_IN(0, 1, 0, 4), INDICES_BELOW(4, 0));
    }
    CROSS_ENTROPY(OPTS(.reduction = CLAMP_REDUCE_SUM), VAR(0, 4), INDICES_BELOW(4, 0));
    CROSS_ENTROPY(OPTS(.reduction = CLAMP_REDUCE_SUM), VAR(0, 4), VAR(0, 4));
    CROSS_ENTROPY(OPTS(.label_smoothing = 0.1), VAR(2, 50257), INDICES_BELOW(50257, 2));
    CROSS_ENTROPY(OPTS(), VAR(50257), FIXED_IN(0, 4e-5, 50257));
}

static void selftest(struct visitor visitor)
{
    CROSS_ENTROPY(OPTS(), VAR(5, RAGGED), {INDICES, .shape = D(5), .make = labels_at_the_edges});
}

static void bench(struct visitor visitor)
{
    CROSS_ENTROPY(OPTS(), VAR(128, 50257), INDICES_BELOW(50257, 128));
}

const struct case_family cross_entropy_cases = {"cross_entropy", "losses", small,
                                                large,           selftest, bench};

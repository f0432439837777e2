/* Layer, RMS, group and batch norm, and L2 normalisation. */
#include "family.h"

clamp_tensor *run_norm(clamp_tensor **in, const void *args)
{
    const struct norm_args *norm = args;
    clamp_dims whole = clamp_tensor_shape(in[0]);
    if (norm->kind == L2_NORM)
        return clamp_normalize(in[0], norm->number, norm->eps);
    if (norm->kind == GROUP_NORM)
        return clamp_group_norm(in[0], norm->number, in[1], in[2], norm->eps);
    if (norm->kind == BATCH_NORM || norm->kind == BATCH_NORM_EVAL)
        return clamp_batch_norm(
            in[0], in[3], in[4], in[1], in[2],
            CLAMP_BATCH_NORM_OPTS(.training = norm->kind == BATCH_NORM, .eps = norm->eps));
    clamp_dims shape = {norm->number, whole.values + whole.count - norm->number};
    return norm->kind == RMS_NORM ? clamp_rms_norm(in[0], shape, in[1], norm->eps)
                                  : clamp_layer_norm(in[0], shape, in[1], in[2], norm->eps);
}

/* The axes that share their statistics. For group norm, x is first reshaped. */
static unsigned axes_of(const struct norm_args *norm, struct array *x)
{
    switch (norm->kind) {
    case LAYER_NORM:
    case RMS_NORM:
        return ~0u << (x->rank - norm->number);
    case L2_NORM:
        return 1u << norm->number;
    case GROUP_NORM:
        *x = (struct array){2,
                            {x->dims[0] * norm->number, array_count_from(x, 1) / norm->number},
                            x->count,
                            x->data};
        return 1u << 1;
    default:
        return ~(1u << 1);
    }
}

static void normalise_row(const struct norm_args *norm, const struct array *in, int64_t row,
                          real *x, int64_t length)
{
    real mean = K(0), divisor;
    if (norm->kind == L2_NORM) {
        divisor = r_sqrt(r_dot(x, 1, x, 1, length));
        divisor = divisor.value > norm->eps ? divisor : K(norm->eps);
    } else if (norm->kind == BATCH_NORM_EVAL) {
        mean = in[3].data[row];
        divisor = r_sqrt(r_add(in[4].data[row], K(norm->eps)));
    } else {
        mean = norm->kind == RMS_NORM ? mean : mean_of(x, length, 0);
        divisor = r_sqrt(r_add(mean_square_from(mean, x, length, 0), K(norm->eps)));
    }
    for (int64_t i = 0; i < length; i++)
        x[i] = r_div(r_sub(x[i], mean), divisor);
}

struct array norm_reference(const struct array *in, const void *args)
{
    const struct norm_args *norm = args;
    struct array x = in[0], out = in[0];
    unsigned axes = axes_of(norm, &x);
    struct array rows = array_to_rows(&x, axes);
    for (int64_t row = 0; row < rows.dims[0]; row++)
        normalise_row(norm, in, row, rows.data + row * rows.dims[1], rows.dims[1]);
    out.data = array_from_rows(&rows, &x, axes).data;

    bool by_channel = norm->kind != LAYER_NORM && norm->kind != RMS_NORM;
    int64_t repeats = by_channel ? array_count_from(in, 2) : 1;
    for (int64_t i = 0; i < out.count && in[1].data; i++) {
        int64_t k = i / repeats % in[1].count;
        out.data[i] = r_mul(out.data[i], in[1].data[k]);
        if (in[2].data && norm->kind != RMS_NORM)
            out.data[i] = r_add(out.data[i], in[2].data[k]);
    }
    return out;
}

static const char *const NAMES[] = {
    "layer_norm", "rms_norm", "group_norm", "batch_norm", "batch_norm in evaluation", "normalize"};

#define NORM_WITH(kind, number, eps, ...)                                                          \
    CASE(NAMES[kind], run_norm, norm_reference, &(struct norm_args){kind, number, eps},            \
         {__VA_ARGS__})

/* With an eps that is large enough to matter. */
#define NORM(kind, number, ...) NORM_WITH(kind, number, 0.03, __VA_ARGS__)

static void small(struct visitor visitor)
{
    NORM(LAYER_NORM, 1, VAR(5, 21), VAR(21), VAR(21));
    NORM(RMS_NORM, 2, VAR(2, 3, 7), VAR(3, 7));
    NORM(GROUP_NORM, 2, VAR(1, 4, 17), VAR(4), VAR(4));
    NORM(BATCH_NORM, 0, VAR(5, 3), VAR(3), VAR(3));
    NORM(BATCH_NORM_EVAL, 0, VAR(2, 2, 5), VAR(2), VAR(2), FIXED_IN(-1, 1, 2), FIXED_IN(0.5, 2, 2));
    NORM(BATCH_NORM_EVAL, 0, VAR(1, 3), VAR(3), VAR(3), FIXED_IN(-1, 1, 3), FIXED_IN(0.5, 2, 3));
    NORM(L2_NORM, 1, VAR(3, 19));
    NORM(L2_NORM, 0, VAR(3, 19));
}

static void large(struct visitor visitor)
{
    NORM(LAYER_NORM, 1, VAR(3, 23, 32), VAR(32), VAR(32));
    NORM(LAYER_NORM, 2, VAR(2, 41, 61), VAR(41, 61));
    NORM(LAYER_NORM, 6, VAR(2, 1, 2, 1, 2, 3), VAR(2, 1, 2, 1, 2, 3));
    NORM(LAYER_NORM, 1, VAR(7));
    NORM(LAYER_NORM, 1, VAR(4, 1), VAR(1), VAR(1));
    NORM(LAYER_NORM, 1, VAR(0, 5), VAR(5), VAR(5));
    NORM(LAYER_NORM, 1, VAR(5, 0), VAR(0), VAR(0));
    NORM(RMS_NORM, 1, VAR(70, 33));
    NORM(GROUP_NORM, 3, VAR(2, 6, 5, 7), VAR(6), VAR(6));
    NORM(GROUP_NORM, 1, VAR(3, 300), VAR(300), VAR(300));
    NORM(GROUP_NORM, 2, VAR(2, 2, 2100));
    NORM(GROUP_NORM, 2, VAR(0, 4, 3), VAR(4), VAR(4));
    NORM(GROUP_NORM, 2, VAR(2, 4, 0), VAR(4), VAR(4));
    NORM(GROUP_NORM, 2, VAR(2, 0, 3), VAR(0), VAR(0));
    NORM(BATCH_NORM, 0, VAR(3, 4, 5, 7), VAR(4), VAR(4));
    NORM(BATCH_NORM, 0, VAR(4, 1030, 1), VAR(1030), VAR(1030));
    NORM(BATCH_NORM, 0, VAR(300, 2, 2), VAR(2));
    NORM(BATCH_NORM, 0, VAR(300, 1));
    NORM(BATCH_NORM, 0, VAR(0, 3), VAR(3), VAR(3));
    NORM(BATCH_NORM, 0, VAR(2, 3, 0), VAR(3), VAR(3));
    NORM(L2_NORM, 1, VAR(2, 5, 1030));
    NORM(L2_NORM, 0, VAR(4099));
    NORM(L2_NORM, 1, VAR_IN(-0.01, 0.01, 3, 4));
    NORM(L2_NORM, 1, VAR(3, 0));

    /* Backward then runs without the values that only the other gradients need. */
    for (int wanted = 0; wanted < 3; wanted++) {
        struct case_input in[] = {FIXED_IN(-2, 2, 4, 6, 6), FIXED_IN(-2, 2, 6), FIXED_IN(-2, 2, 6)};
        in[wanted].kind = VARIABLE;
        NORM(LAYER_NORM, 1, in[0], in[1], in[2]);
        NORM(GROUP_NORM, 2, in[0], in[1], in[2]);
        NORM(BATCH_NORM, 0, in[0], in[1], in[2]);
    }
}

static void selftest(struct visitor visitor)
{
    NORM_WITH(LAYER_NORM, 1, 1e-5, VAR(3, RAGGED), VAR(RAGGED), VAR(RAGGED));
    NORM_WITH(BATCH_NORM, 0, 1e-5, VAR(3, 5, RAGGED), VAR(5), VAR(5));
    NORM_WITH(L2_NORM, 1, 1e-12, VAR(5, RAGGED));
}

static void bench(struct visitor visitor)
{
    NORM(LAYER_NORM, 1, VAR(1024, 768), VAR(768), VAR(768));
    NORM(RMS_NORM, 1, VAR(1024, 768), VAR(768));
    NORM(GROUP_NORM, 32, VAR(16, 64, 56, 56), VAR(64), VAR(64));
    NORM(BATCH_NORM, 0, VAR(16, 64, 56, 56), VAR(64), VAR(64));
}

const struct case_family norm_cases = {"norm", "norms", small, large, selftest, bench};

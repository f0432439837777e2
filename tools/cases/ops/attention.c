#include "family.h"

clamp_tensor *run_attention(clamp_tensor **in, const void *args)
{
    const struct attention_args *attention = args;
    return clamp_attention(in[0], in[1], in[2],
                           CLAMP_ATTENTION_OPTS(.mask = in[3], .causal = attention->causal,
                                                .scale = attention->scale));
}

/* The element in one row and column of the matrix that `at` lies in. */
static const real *entry(const struct array *array, int rank, const int64_t *at, int64_t row,
                         int64_t column)
{
    int64_t moved[CLAMP_MAX_RANK];
    memcpy(moved, at, sizeof moved);
    moved[rank - 2] = row;
    moved[rank - 1] = column;
    return array_at(array, rank, moved);
}

/* The softmax of the scores of the query at `at`. All zeros if every key is masked. */
static void weigh_keys(const struct array *in, const struct attention_args *attention, int rank,
                       const int64_t *at, real *weights, int64_t keys)
{
    int64_t query = at[rank - 2], size = in[0].dims[in[0].rank - 1];
    real scale = K(attention->scale != 0 ? attention->scale : 1 / sqrt(fmax((double)size, 1)));
    const real *q = entry(&in[0], rank, at, query, 0), *k = entry(&in[1], rank, at, 0, 0);
    for (int64_t key = 0; key < keys; key++) {
        real mask = in[3].data ? *entry(&in[3], rank, at, query, key) : K(0);
        real score = r_mul(r_dot(q, 1, k + key * size, 1, size), scale);
        bool hidden =
            (attention->causal && key > query) || (attention->boolean_mask && mask.value == 0);
        weights[key] = hidden ? K(0) : r_exp(attention->boolean_mask ? score : r_add(score, mask));
    }
    real total = r_sum(weights, keys);
    for (int64_t key = 0; key < keys && total.value > 0; key++)
        weights[key] = r_div(weights[key], total);
}

struct array attention_reference(const struct array *in, const void *args)
{
    struct array outer[4] = {in[0], in[1], in[2]};
    outer[0].dims[in[0].rank - 1] = outer[2].dims[in[2].rank - 2] = 1;
    outer[1].dims[in[1].rank - 1] = outer[1].dims[in[1].rank - 2] = 1;
    struct array out = array_broadcast(outer);
    int64_t keys = in[1].dims[in[1].rank - 2], size = out.dims[out.rank - 1];
    real *weights = scratch_new(keys, sizeof *weights);
    for (int64_t i = 0, at[CLAMP_MAX_RANK] = {0}; i < out.count && keys > 0; i += size) {
        array_coordinates(&out, i, at);
        weigh_keys(in, args, out.rank, at, weights, keys);
        const real *values = entry(&in[2], out.rank, at, 0, 0);
        for (int64_t k = 0; k < size; k++)
            out.data[i + k] = r_dot(weights, 1, values + k, size, keys);
    }
    return out;
}

static const struct attention_args PLAIN = {0}, CAUSAL = {.causal = true},
                                   BOOLEAN = {.boolean_mask = true};

#define ATTENTION(...) CASE(ATTENTION_CASE(__VA_ARGS__))

static void small(struct visitor visitor)
{
    ATTENTION("attention additive", CAUSAL, VAR(6, 3), VAR(5, 3), VAR(5, 2), VAR(5));
    ATTENTION("attention fixed", CAUSAL, VAR(6, 3), VAR(5, 3), VAR(5, 2), FIXED_IN(-2, 2, 5));
}

static void large(struct visitor visitor)
{
    ATTENTION("attention plain", PLAIN, VAR(2, 3, 5, 8), VAR(2, 3, 7, 8), VAR(2, 3, 7, 4));
    ATTENTION("attention causal", CAUSAL, VAR(2, 37, 4), VAR(2, 37, 4), VAR(2, 37, 3));
    ATTENTION("attention few queries", CAUSAL, VAR(3, 4), VAR(35, 4), VAR(35, 3));
    ATTENTION("attention many keys", PLAIN, VAR(2, 4), VAR(1100, 4), VAR(1100, 3));
    ATTENTION("attention spans and tiles", CAUSAL, VAR(261, 2), VAR(140, 2), VAR(140, 1));
    const struct attention_args scaled = {.scale = -0.3};
    ATTENTION("attention scaled", scaled, VAR(5, 4), VAR(6, 4), VAR(6, 3));

    const struct attention_args both = {.causal = true, .boolean_mask = true};
    ATTENTION("attention padding", BOOLEAN, VAR(2, 3, 4, 5), VAR(2, 3, 19, 5), VAR(2, 3, 19, 2),
              MASK_OF(2, 1, 1, 19));
    ATTENTION("attention whole rows", BOOLEAN, VAR(2, 6, 5), VAR(2, 3, 5), VAR(2, 3, 2),
              MASK_OF(6, 1));
    ATTENTION("attention both", both, VAR(2, 9, 5), VAR(2, 9, 5), VAR(2, 9, 2), MASK_OF(9, 9));
    ATTENTION("attention bias", PLAIN, VAR(2, 3, 4, 5), VAR(2, 3, 17, 5), VAR(2, 3, 17, 2),
              VAR(3, 4, 17));
    ATTENTION("attention shared keys", PLAIN, VAR(2, 3, 4, 5), VAR(2, 1, 6, 5), VAR(6, 2));
    ATTENTION("attention six axes", PLAIN, VAR(2, 1, 2, 1, 2, 3), VAR(2, 1, 2, 4, 3), VAR(4, 2),
              VAR(2, 2, 2, 2, 2, 4));

    ATTENTION("attention no batch", CAUSAL, VAR(0, 2, 3), VAR(0, 4, 3), VAR(0, 4, 3), VAR(2, 4));
    ATTENTION("attention no queries", CAUSAL, VAR(2, 0, 3), VAR(2, 4, 3), VAR(2, 4, 3));
    ATTENTION("attention no keys", CAUSAL, VAR(2, 4, 3), VAR(2, 0, 3), VAR(2, 0, 3), VAR(4, 0));
    ATTENTION("attention no size", PLAIN, VAR(2, 0), VAR(4, 0), VAR(4, 3));

    for (int wanted = 0; wanted < 4; wanted++) {
        struct case_input in[] = {FIXED_IN(-2, 2, 2, 4, 3), FIXED_IN(-2, 2, 2, 5, 3),
                                  FIXED_IN(-2, 2, 2, 5, 2), FIXED_IN(-2, 2, 4, 5)};
        in[wanted].kind = VARIABLE;
        ATTENTION("attention one gradient", PLAIN, in[0], in[1], in[2], in[3]);
    }
}

static void selftest(struct visitor visitor)
{
    ATTENTION("attention causal", CAUSAL, VAR(2, 37, 20), VAR(2, 37, 20), VAR(2, 37, 20));

    ATTENTION("attention long", PLAIN, VAR(1, 20), VAR(300, 20), VAR(300, 20));

    /* Too wide for the fused kernels. */
    ATTENTION("attention wide", PLAIN, VAR(2, 20), VAR(37, 20), VAR(37, 1010));
}

static void bench(struct visitor visitor)
{
    ATTENTION("attention causal", CAUSAL, VAR(12, 512, 64), VAR(12, 512, 64), VAR(12, 512, 64));
}

const struct case_family attention_cases = {"attention", "attention", small,
                                            large,       selftest,    bench};

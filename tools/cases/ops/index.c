/* gather, index_select and embedding. The inputs are the table and the indices. */
#include "family.h"

static clamp_tensor *run_gather(clamp_tensor **in, const void *args)
{
    return clamp_gather(in[0], *(const int *)args, in[1]);
}

clamp_tensor *run_index_select(clamp_tensor **in, const void *args)
{
    return clamp_index_select(in[0], *(const int *)args, in[1]);
}

static clamp_tensor *run_embedding(clamp_tensor **in, const void *args)
{
    (void)args;
    return clamp_embedding(in[1], in[0], NULL);
}

/* There is an index for each element of the result, or else for each position along the axis. */
static struct array look_up(const struct array *in, int axis, struct array shape, bool per_element)
{
    struct array out = array_new(shape.rank, shape.dims);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        array_coordinates(&out, i, at);
        at[axis] = (int64_t)in[1].data[per_element ? i : at[axis]].value;
        out.data[i] = *array_at(in, in->rank, at);
    }
    return out;
}

static struct array gather_reference(const struct array *in, const void *args)
{
    return look_up(in, array_axis(in, *(const int *)args), in[1], true);
}

struct array index_select_reference(const struct array *in, const void *args)
{
    int axis = array_axis(in, *(const int *)args);
    struct array shape = in[0];
    shape.dims[axis] = in[1].count;
    return look_up(in, axis, shape, false);
}

static struct array embedding_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array out = index_select_reference(in, &(int){0});
    memcpy(out.dims, in[1].dims, sizeof out.dims);
    out.rank = in[1].rank + 1;
    out.dims[in[1].rank] = in->dims[1];
    return out;
}

/* One row is used three times, and another never. */
static clamp_tensor *repeated_tokens(clamp_context *ctx, clamp_dims shape)
{
    return clamp_from_host(ctx, CLAMP_I32, shape, (const int32_t[]){4, 0, 4, 2, 4, 1});
}

#define GATHER(axis, ...) CASE("gather", run_gather, gather_reference, &(int){axis}, {__VA_ARGS__})
#define INDEX_SELECT(axis, ...)                                                                    \
    CASE("index_select", run_index_select, index_select_reference, &(int){axis}, {__VA_ARGS__})
#define EMBEDDING(...) CASE("embedding", run_embedding, embedding_reference, NULL, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    GATHER(1, VAR(3, 4, 3), INDICES_BELOW(4, 2, 5, 2));
    INDEX_SELECT(1, VAR(2, 3, 5), INDICES_BELOW(3, 4));
    EMBEDDING(VAR(4, 19), INDICES_BELOW(4, 2, 3));
}

static void large(struct visitor visitor)
{
    /* A GPU's work-group looks through 8,192 indices at a time. */
    CASE("index_select many", run_index_select, index_select_reference, &(int){1},
         {VAR(2, 5, 16), INDICES_BELOW(5, 8300)}, .exact = true, .dtypes = ONLY(CLAMP_F16));
    for (int axis = -3; axis < 0; axis++) {
        GATHER(axis, VAR(5, 5, 5), INDICES_BELOW(5, 5, 5, 5));
        GATHER(axis, VAR(5, 5, 5), INDICES_BELOW(5, 3, 1, 4));
        GATHER(axis, VAR(5, 5, 5), INDICES_BELOW(5, 3, 0, 4));
        INDEX_SELECT(axis, VAR(5, 6, 17), INDICES_BELOW(5, 19));
        INDEX_SELECT(axis, VAR(2, 3, 2), {INDICES, 0, 2, CLAMP_SCALAR});
        INDEX_SELECT(axis, VAR(2, 0, 2), INDICES_BELOW(2, 0));
    }
    GATHER(0, VAR(7), INDICES_BELOW(7, 4099));
    GATHER(1, VAR(2, 3, 37), INDICES_BELOW(3, 2, 4, 37));
    GATHER(1, VAR(19, 7), INDICES_BELOW(7, 19, 1));
    EMBEDDING(VAR(3, 4099), INDICES_BELOW(3, 5));
    EMBEDDING(VAR(131, 1), INDICES_BELOW(131, 2, 1, 3, 1, 50));
    EMBEDDING(VAR(2, 33), MASK_OF(7));
    EMBEDDING(VAR(2, 3), {INDICES, 0, 2, CLAMP_SCALAR});
    EMBEDDING(VAR(2, 3), INDICES_BELOW(2, 4, 0));
    EMBEDDING(VAR(2, 0), INDICES_BELOW(2, 4));
}

static void selftest(struct visitor visitor)
{
    EMBEDDING(VAR(5, RAGGED), {INDICES, .shape = D(6), .make = repeated_tokens});
    GATHER(1, VAR(3, 40, 7), INDICES_BELOW(40, 3, 50, 7));
}

static void bench(struct visitor visitor)
{
    EMBEDDING(VAR(50257, 768), INDICES_BELOW(50257, 1024));
}

const struct case_family index_cases = {"index", "indexing", small, large, selftest, bench};

/* Grouped-query attention, by views alone: the query's heads become [key heads, group], and the
 * keys and values broadcast over the group. So every method serves, and nothing is repeated in
 * memory. */
#include "ops/attention/grouped.h"

#include "tensor/tensor.h"

#include <clamp/ops/shape.h>

static clamp_tensor *reshaped(clamp_tensor *x, struct shape shape)
{
    return clamp_reshape(x, (clamp_dims){shape.rank, shape.dims});
}

/* From [..., heads, rows, columns]. One head, or none, goes on broadcasting. */
static clamp_tensor *in_groups(clamp_tensor *x, int64_t key_heads)
{
    if (!x || x->shape.rank < 3)
        return x;
    int axis = x->shape.rank - 3;
    int64_t groups = x->shape.dims[axis] == 1 ? 1 : key_heads;
    struct shape shape = shape_with(x->shape, axis, groups);
    shape.dims[axis + 1] /= groups;
    return reshaped(x, shape);
}

/* `in` is the query, the key, the value and the mask, which may be NULL. */
static bool check_heads(clamp_context *ctx, clamp_tensor *const *in)
{
    const clamp_tensor *mask = in[3];
    int64_t heads = tensor_dim(in[0], -3), key_heads = tensor_dim(in[1], -3);
    if (key_heads == 0 || heads % key_heads != 0 || tensor_dim(in[2], -3) != key_heads)
        return fail(
            ctx, CLAMP_ERROR_ARGUMENT,
            "clamp_attention: with enable_gqa the key (%s) and the value (%s) need the same "
            "number of heads, which divides the query's (%s)",
            SHAPE_TEXT(in[1]->shape), SHAPE_TEXT(in[2]->shape), SHAPE_TEXT(in[0]->shape));
    if (mask && tensor_dim(mask, -3) != 1 && tensor_dim(mask, -3) != heads)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_attention: the mask (%s) must have one head, or the query's %lld",
                    SHAPE_TEXT(mask->shape), (long long)heads);
    for (int i = 0; i < 4; i++)
        if (in[i] && in[i]->shape.rank == CLAMP_MAX_RANK)
            return fail(ctx, CLAMP_ERROR_ARGUMENT,
                        "clamp_attention: with enable_gqa a tensor has at most %d axes",
                        CLAMP_MAX_RANK - 1);
    return true;
}

clamp_tensor *attention_grouped(clamp_tensor *query, clamp_tensor *key, clamp_tensor *value,
                                clamp_attention_opts opts)
{
    clamp_context *ctx = clamp_tensor_context(query);
    if (!tensor_check(ctx, query, "clamp_attention: the query") ||
        !tensor_check(ctx, key, "clamp_attention: the key") ||
        !tensor_check(ctx, value, "clamp_attention: the value") ||
        (opts.mask && !tensor_check(ctx, opts.mask, "clamp_attention: the mask")) ||
        !check_heads(ctx, (clamp_tensor *[]){query, key, value, opts.mask}))
        return tensor_placeholder(ctx);
    int64_t heads = tensor_dim(query, -3), key_heads = tensor_dim(key, -3);
    opts.enable_gqa = 0;
    if (key_heads == heads || key_heads == 1)
        return clamp_attention(query, key, value, &opts);

    clamp_scope_begin(ctx, NULL);
    query = in_groups(query, key_heads);
    key = in_groups(key, key_heads);
    value = in_groups(value, key_heads);
    opts.mask = in_groups(opts.mask, key_heads);
    clamp_tensor *out = clamp_attention(query, key, value, &opts);
    if (clamp_ok(ctx)) {
        struct shape shape = shape_without(out->shape, out->shape.rank - 4);
        shape.dims[shape.rank - 3] = heads;
        out = reshaped(out, shape);
    }
    return clamp_scope_end(ctx, out);
}

#include "nn/model.h"
#include "ops/shape/index.h"

#include <clamp/layers/embedding.h>

struct embedding {
    clamp_layer layer;
    clamp_tensor *weight;
    clamp_embedding_opts opts;
};

static clamp_tensor *apply_embedding(const clamp_layer *layer, clamp_tensor *indices)
{
    const struct embedding *embedding = (const struct embedding *)layer;
    return clamp_embedding(indices, embedding->weight, &embedding->opts);
}

static clamp_tensor *initial_weight(const clamp_model *model, int64_t rows, int64_t width,
                                    int64_t padding_idx)
{
    clamp_context *ctx = model->ctx;
    clamp_tensor *weight =
        clamp_normal(ctx, model_weight_dtype(model), CLAMP_DIMS(rows, width), 0, 1);
    if (padding_idx != CLAMP_NO_PADDING && clamp_ok(ctx) && padding_check(ctx, padding_idx, rows)) {
        struct scope_mark mark = scope_mark(ctx);
        tensor_fill(tensor_slice(weight, 0, padding_row(padding_idx, rows), 1, 1), 0);
        scope_unwind(ctx, mark);
    }
    return weight;
}

clamp_layer *clamp_embedding_new(clamp_model *model, const char *name, int64_t rows, int64_t width,
                                 const clamp_embedding_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_embedding_opts opts = {CLAMP_EMBEDDING_DEFAULTS};
    options_read(ctx, "clamp_embedding_new", &opts, given);
    struct embedding *embedding = layer_new(model, name, sizeof *embedding, apply_embedding);
    if (!embedding)
        return NULL;
    embedding->opts = opts;
    embedding->weight = layer_add(&embedding->layer, "weight", ENTRY_WEIGHT,
                                  initial_weight(model, rows, width, opts.padding_idx));
    return clamp_ok(ctx) ? &embedding->layer : NULL;
}

/* Multi-head attention, as PyTorch's MultiheadAttention with batch_first. */
#ifndef CLAMP_LAYERS_ATTENTION_H
#define CLAMP_LAYERS_ATTENTION_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_attention_layer_opts {
    size_t size;
    int64_t bias;
    int64_t causal; /* position i attends only to positions 0 to i */
    double dropout; /* of the attention weights, while the model is training */
} clamp_attention_layer_opts;

#define CLAMP_ATTENTION_LAYER_DEFAULTS .size = sizeof(clamp_attention_layer_opts), .bias = 1
#define CLAMP_ATTENTION_LAYER_OPTS(...)                                                            \
    CLAMP_OPTS(clamp_attention_layer_opts, CLAMP_ATTENTION_LAYER_DEFAULTS, __VA_ARGS__)

/* NAME.in_proj_weight [3 * width, width], Xavier uniform; NAME.out_proj.weight [width, width], as a
 * linear layer's; NAME.in_proj_bias and NAME.out_proj.bias, zeros. `heads` must divide `width`.
 * clamp_apply gives the self-attention of x [batch..., length, width]. */
CLAMP_API clamp_layer *clamp_attention_new(clamp_model *model, const char *name, int64_t width,
                                           int64_t heads, const clamp_attention_layer_opts *opts);

/* Runs such a layer on query [batch..., queries, width] and key and value [batch..., keys, width].
 *
 * `mask` is clamp_attention's: NULL, or it broadcasts to [batch..., heads, queries, keys], so a
 * mask for padding is [batch, 1, 1, keys]. In a u8 mask, true means MAY attend. That is the
 * opposite of MultiheadAttention's attn_mask and key_padding_mask. */
CLAMP_API clamp_tensor *clamp_attention_apply(const clamp_layer *layer, clamp_tensor *query,
                                              clamp_tensor *key, clamp_tensor *value,
                                              clamp_tensor *mask);

CLAMP_END_DECLS

#endif

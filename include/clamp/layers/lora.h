/* Low-rank adapters (LoRA) for linear layers, with the names and files of Hugging Face's PEFT.
 * docs/fine-tuning.md is the manual. */
#ifndef CLAMP_LAYERS_LORA_H
#define CLAMP_LAYERS_LORA_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_lora_opts {
    size_t size;
    int64_t rank;
    double alpha;
    double dropout; /* of the adapter's input, while the model is training */
} clamp_lora_opts;

#define CLAMP_LORA_DEFAULTS .size = sizeof(clamp_lora_opts), .rank = 8, .alpha = 8
#define CLAMP_LORA_OPTS(...) CLAMP_OPTS(clamp_lora_opts, CLAMP_LORA_DEFAULTS, __VA_ARGS__)

/* A layer to apply in place of `linear`, which is frozen: linear(x) + alpha / rank * B(A(x)).
 * NAME.lora_A.weight [rank, in] starts as a linear layer's, and NAME.lora_B.weight [out, rank] as
 * zeros. Both are trained, also inside clamp_model_frozen_begin. */
CLAMP_API clamp_layer *clamp_lora_new(clamp_layer *linear, const clamp_lora_opts *opts);

/* Writes the model's adapters to adapter_model.safetensors and adapter_config.json in a folder,
 * which is made if its parent exists. Other parameters that are trained get a warning. */
CLAMP_API bool clamp_lora_save(const clamp_model *model, const char *folder);

/* Sets all adapters from such a folder, or else changes nothing. It must have the model's layers
 * and no more, with the same rank and alpha, and be plain LoRA. */
CLAMP_API bool clamp_lora_load(clamp_model *model, const char *folder);

CLAMP_END_DECLS

#endif

/* What saving needs to know of an adapter. */
#ifndef NN_LAYERS_LORA_H
#define NN_LAYERS_LORA_H

#include "nn/model.h"

#include <clamp/layers/lora.h>

struct lora {
    clamp_layer layer; /* named like the base */
    const clamp_layer *base, *a, *b;
    clamp_lora_opts opts;
};

/* The model's adapters, newest first. `previous` is NULL at first, as is the result at the end. */
const struct lora *lora_next(const clamp_model *model, const struct lora *previous);

#endif

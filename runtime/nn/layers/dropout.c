#include "ops/dropout.h"
#include "nn/model.h"

#include <clamp/layers/dropout.h>
#include <clamp/ops/dropout.h>

struct dropout {
    clamp_layer layer;
    double p;
};

static clamp_tensor *apply_dropout(const clamp_layer *layer, clamp_tensor *x)
{
    const struct dropout *dropout = (const struct dropout *)layer;
    return clamp_dropout(x, clamp_model_is_training(layer->model) ? dropout->p : 0);
}

clamp_layer *clamp_dropout_new(clamp_model *model, const char *name, double p)
{
    dropout_check(model_context(model), "clamp_dropout_new", p);
    struct dropout *dropout = layer_new(model, name, sizeof *dropout, apply_dropout);
    if (!dropout)
        return NULL;
    dropout->p = p;
    return &dropout->layer;
}

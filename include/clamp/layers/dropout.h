/* Dropout as a layer. */
#ifndef CLAMP_LAYERS_DROPOUT_H
#define CLAMP_LAYERS_DROPOUT_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

/* clamp_dropout while the model is training. Otherwise it passes its input on. */
CLAMP_API clamp_layer *clamp_dropout_new(clamp_model *model, const char *name, double p);

CLAMP_END_DECLS

#endif

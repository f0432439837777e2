/* A table of vectors. clamp_apply looks up i32 or u8 indices in it, as clamp_embedding does. */
#ifndef CLAMP_LAYERS_EMBEDDING_H
#define CLAMP_LAYERS_EMBEDDING_H

#include <clamp/model.h>
#include <clamp/ops/index.h>

CLAMP_BEGIN_DECLS

/* NAME.weight [rows, width], standard normal. A padding row starts as zeros. */
CLAMP_API clamp_layer *clamp_embedding_new(clamp_model *model, const char *name, int64_t rows,
                                           int64_t width, const clamp_embedding_opts *opts);

CLAMP_END_DECLS

#endif

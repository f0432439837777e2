/* A model: named parameters and the layers that use them. Names and layouts follow PyTorch.
 *
 * Add everything first. Setting the precision or making an optimizer moves the parameters into
 * flat storage; their handles stay valid, but views made earlier do not, and nothing more can be
 * added. */
#ifndef CLAMP_MODEL_H
#define CLAMP_MODEL_H

#include <clamp/autocast.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_model clamp_model;
typedef struct clamp_layer clamp_layer;

CLAMP_API clamp_model *clamp_model_new(clamp_context *ctx);

/* Optional, like every _free: clamp_close frees what is left. The model's layers and parameters go
 * with it, once no optimizer uses it. */
CLAMP_API void clamp_model_free(clamp_model **model);

/* A new parameter with a copy of `initial`. It belongs to the model, not to a scope. To tie
 * weights, use one parameter in several ops. */
CLAMP_API clamp_tensor *clamp_model_add_parameter(clamp_model *model, const char *name,
                                                  const clamp_tensor *initial);

/* A parameter that stays in the program's own memory (clamp/opencl.h), for an optimizer to update
 * in place. `weights` and `grads` are contiguous, of one shape and of any float types. `copy` is
 * NULL, or a 16-bit tensor that is kept equal to fp32 weights from now on (see
 * clamp_tensor_mark_written).
 *
 * A model adopts all of its parameters or none, and then has no trainer. Those that follow each
 * other in all three buffers share their launches. See clamp_optim_grads_ready. */
CLAMP_API clamp_tensor *clamp_model_adopt_parameter(clamp_model *model, const char *name,
                                                    clamp_tensor *weights, clamp_tensor *grads,
                                                    clamp_tensor *copy);

/* fp32 state that is saved with the model but not trained, such as a running mean. A skipped step
 * undoes what its ops did to it. */
CLAMP_API clamp_tensor *clamp_model_add_buffer(clamp_model *model, const char *name,
                                               const clamp_tensor *initial);

/* The parameters that are added between these two are frozen, and stored in `dtype` alone, whatever
 * the model's precision; those of norm layers stay fp32. What is loaded or written to them is
 * rounded to it, so a large model is built and loaded with no fp32 copy at any time. One that is
 * thawed gets its master from those values. The calls do not nest.
 *
 * clamp_set_requires_grad freezes with no rounding: see docs/fine-tuning.md. */
CLAMP_API bool clamp_model_frozen_begin(clamp_model *model, clamp_dtype dtype);
CLAMP_API void clamp_model_frozen_end(clamp_model *model);

/* A parameter or buffer by name; it is an error if there is none. */
CLAMP_API clamp_tensor *clamp_model_get(const clamp_model *model, const char *name);

/* Each in the order it was added; NULL past the end. clamp_tensor_name names it. */
CLAMP_API clamp_tensor *clamp_model_parameter_at(const clamp_model *model, int index);
CLAMP_API clamp_tensor *clamp_model_buffer_at(const clamp_model *model, int index);

/* A view of a parameter's most precise values: at O2 its fp32 master. A frozen parameter's
 * comes back to the device for good. */
CLAMP_API clamp_tensor *clamp_master(const clamp_tensor *parameter);

/* How parameters are stored. A trainer does this itself.
 *   O0: fp32.  O1: fp32, with a 16-bit copy that the optimizer keeps current.
 *   O2: 16-bit, with fp32 masters; norm layers stay fp32.  O3: 16-bit alone, for good. */
CLAMP_API bool clamp_model_set_precision(clamp_model *model, clamp_dtype precision,
                                         clamp_level level);

/* Whether layers such as dropout and batch norm are training, as at first, or evaluating. */
CLAMP_API void clamp_model_set_training(clamp_model *model, bool training);
CLAMP_API bool clamp_model_is_training(const clamp_model *model);

/* Between these two the model is evaluating, no dropout drops, nothing is recorded for backward,
 * autocast has the model's precision, and a scope is open. `result` is as for clamp_scope_end.
 * An op that overflows fp16 runs again in fp32; to see that, each fp16 op waits for the device. */
CLAMP_API void clamp_eval_begin(clamp_model *model);
CLAMP_API clamp_tensor *clamp_eval_end(clamp_model *model, clamp_tensor *result);

/* Runs a layer. Its ops' sites start with its name. */
CLAMP_API clamp_tensor *clamp_apply(const clamp_layer *layer, clamp_tensor *x);

CLAMP_END_DECLS

#endif

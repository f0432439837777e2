/* Compares with PyTorch's numbers, which tests/fixtures/pytorch/make.py records.
 *
 * A case has these entries in its file, each after "NAME/":
 *
 *     in0, in1 ...   inputs. bf16 ones become the 16-bit type at O2, and else fp32
 *     layer.*        a layer's parameters and buffers
 *     out, upstream  the result, and the gradient that is given to it
 *     grad:*         the gradient of an input or a parameter
 *     after:*        the final value of an input or a buffer that is updated in place */
#ifndef SUPPORT_ORACLE_H
#define SUPPORT_ORACLE_H

#include "support/test.h"

/* A test with the file FAMILY.safetensors open. It fails if an entry is never read. */
#define FIXTURE_TEST(family)                                                                       \
    static void family##_cases(void);                                                              \
    TEST(family##_as_in_pytorch)                                                                   \
    {                                                                                              \
        fixture_run(#family, family##_cases);                                                      \
    }                                                                                              \
    static void family##_cases(void)
void fixture_run(const char *family, void (*cases)(void));

clamp_weights *fixture_open(const char *family);

/* An entry of the open file, or NULL if it has none. */
clamp_tensor *fixture_tensor(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One case in one mode: fp32, or a 16-bit type at O1 or O2. */
struct trial {
    const char *name, *file;
    int line;
    /* How many 16-bit roundings on the way, each relative to the largest value, may reach a result.
     * With none, a value gets only its own rounding, and a gradient is held to fp32's accuracy. */
    int roundings;
    int modes_done;
    clamp_dtype precision;
    clamp_level level;
    clamp_tensor *in[5];
    clamp_model *model;
    clamp_layer *layer;
};

/* Runs a statement in each mode, with `trial` holding the inputs and an empty model. */
#define FOR_TRIALS(name, roundings)                                                                \
    for (struct trial trial = {name, __FILE__, __LINE__, roundings, .modes_done = 0};              \
         trial_next(&trial);)
bool trial_next(struct trial *trial);

/* Loads a model from the case's entries. Its names must be those that start with `prefix`. */
void trial_load(const struct trial *trial, clamp_model *model, const char *prefix);

/* Compares shapes, and elements within the trial's roundings. `entry` follows "NAME/". */
void trial_compare(const struct trial *trial, const clamp_tensor *actual, const char *entry);

/* Compares the model with the "after:" entries whose names go on with `prefix`. */
void trial_compare_state(const struct trial *trial, const clamp_model *model, const char *prefix);

/* These two go round the forward pass. The second runs backward, and compares everything. */
void trial_begin(struct trial *trial);
void trial_end(struct trial *trial, clamp_tensor *out);

/* `result` is an expression in the inputs X0 to X4, and for a layer in trial.layer. */
#define CASE(name, result) ROUNDED_CASE(name, 0, result)
#define ROUNDED_CASE(name, roundings, result) LAYER_CASE(name, roundings, NULL, result)
#define LAYER_CASE(name, roundings, new_layer, result)                                             \
    FOR_TRIALS (name, roundings) {                                                                 \
        trial.layer = new_layer;                                                                   \
        trial_begin(&trial);                                                                       \
        trial_end(&trial, result);                                                                 \
    }
#define X0 trial.in[0]
#define X1 trial.in[1]
#define X2 trial.in[2]
#define X3 trial.in[3]
#define X4 trial.in[4]

#endif

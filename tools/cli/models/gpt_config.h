/* Which GPT-2 a file holds: its sizes, which the weights show, and the settings that they do not.
 */
#ifndef CLI_GPT_CONFIG_H
#define CLI_GPT_CONFIG_H

#include "console.h"

/* Keys of Hugging Face's config.json. Each is a 64-bit integer, as a checkpoint stores it. */
enum gpt_setting {
    GPT_HEADS,
    GPT_ACTIVATION, /* for gpt_activation() */
    GPT_EPSILON,    /* the bits of a double, for gpt_epsilon() */
    GPT_SCALE_BY_HEAD_SIZE,
    GPT_SCALE_BY_LAYER,
    GPT_SETTING_COUNT
};

struct gpt_config {
    int64_t vocabulary, positions, width, hidden;
    int layers;
    const char *prefix; /* "transformer." as GPT2LMHeadModel saves, or "" as GPT2Model does */
    clamp_position settings[GPT_SETTING_COUNT];
};

/* Gives a config with sizes the settings of OpenAI's models. */
void gpt_default_settings(struct gpt_config *config);

/* The settings are those that a checkpoint of `clamp train` was trained with; for other weights
 * those of the config.json beside them; and otherwise the defaults. Refuses what gpt cannot run. */
bool gpt_config_read(struct gpt_config *config, clamp_context *ctx, const char *path);

clamp_tensor *gpt_activation(const struct gpt_config *config, clamp_tensor *x);
double gpt_epsilon(const struct gpt_config *config);

/* gpt_sizes.c. Refuses a file whose output layer is not its token table. */
bool gpt_sizes_read(struct gpt_config *config, clamp_weights *file, const char *path);

#endif

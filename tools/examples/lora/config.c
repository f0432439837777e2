#include "config.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool refuse(clamp_context *ctx, const char *format, ...)
{
    char why[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    clamp_fail(ctx, why);
    return false;
}

static double number(const json_t *object, const char *key, double otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

static const char *word(const json_t *object, const char *key, const char *otherwise)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : otherwise;
}

/* 1 on failure. */
static int size(clamp_context *ctx, const json_t *json, const char *key, int otherwise)
{
    double value = number(json, key, otherwise);
    if (value >= 1 && value <= 1e8)
        return (int)value;
    refuse(ctx, "config.json needs a positive %s", key);
    return 1;
}

/* Llama 3 slows the long waves down by `factor`, keeps the short ones, and blends those between. */
static double llama3_frequency(const json_t *rope, double frequency)
{
    double turns = number(rope, "original_max_position_embeddings", 8192) * frequency / (2 * M_PI);
    double low = number(rope, "low_freq_factor", 1), high = number(rope, "high_freq_factor", 4);
    double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
    return frequency * (kept + (1 - kept) / number(rope, "factor", 1));
}

/* transformers 5 has rope_parameters, where earlier ones have rope_theta and rope_scaling. */
static bool read_frequencies(struct config *config, clamp_context *ctx, const json_t *json)
{
    const json_t *rope = json_object_get(json, "rope_scaling");
    rope = json_is_object(rope) ? rope : json_object_get(json, "rope_parameters");
    const char *type = word(rope, "rope_type", word(rope, "type", "default"));
    bool is_llama3 = strcmp(type, "llama3") == 0, is_linear = strcmp(type, "linear") == 0;
    if (!is_llama3 && !is_linear && strcmp(type, "default") != 0)
        return refuse(ctx, "config.json has the rope_type %s, not default, linear or llama3", type);
    if (config->head_size > MAX_HEAD_SIZE)
        return refuse(ctx, "config.json has heads of more than %d features", MAX_HEAD_SIZE);

    double base = number(rope, "rope_theta", number(json, "rope_theta", 10000));
    for (int pair = 0; pair < config->head_size / 2; pair++) {
        double plain = pow(base, -2.0 * pair / config->head_size);
        config->frequencies[pair] = (float)(is_llama3   ? llama3_frequency(rope, plain)
                                            : is_linear ? plain / number(rope, "factor", 1)
                                                        : plain);
    }
    return true;
}

/* One token, or a list. */
static void read_stop_tokens(struct config *config, const json_t *given)
{
    const json_t *token = json_is_array(given) ? json_array_get(given, 0) : given;
    while (json_is_integer(token) && config->stop_count < MAX_STOP_TOKENS) {
        config->stop_tokens[config->stop_count++] = (int)json_integer_value(token);
        token = json_array_get(given, (size_t)config->stop_count);
    }
}

static bool read_keys(struct config *config, clamp_context *ctx, const json_t *json)
{
    const char *type = word(json, "model_type", "unknown");
    bool is_qwen = strcmp(type, "qwen2") == 0, is_mistral = strcmp(type, "mistral") == 0;
    if (!is_qwen && !is_mistral && strcmp(type, "llama") != 0)
        return refuse(ctx, "config.json has the model_type %s, not llama, mistral or qwen2", type);
    if (strcmp(word(json, "hidden_act", "silu"), "silu") != 0)
        return refuse(ctx, "config.json has another hidden_act than silu");

    bool attention_bias = json_is_true(json_object_get(json, "attention_bias"));
    *config = (struct config){
        .vocabulary = size(ctx, json, "vocab_size", 0),
        .width = size(ctx, json, "hidden_size", 0),
        .hidden = size(ctx, json, "intermediate_size", 0),
        .layers = size(ctx, json, "num_hidden_layers", 0),
        .heads = size(ctx, json, "num_attention_heads", 0),
        .max_length = size(ctx, json, "max_position_embeddings", 2048),
        .norm_eps = number(json, "rms_norm_eps", 1e-6),
        .ties_embeddings = json_is_true(json_object_get(json, "tie_word_embeddings")),
        .qkv_bias = attention_bias || is_qwen,
        .out_bias = attention_bias,
        .mlp_bias = json_is_true(json_object_get(json, "mlp_bias")),
    };
    config->key_heads = size(ctx, json, "num_key_value_heads", config->heads);
    config->head_size = size(ctx, json, "head_dim", config->width / config->heads);
    if (is_mistral || json_is_true(json_object_get(json, "use_sliding_window")))
        config->max_length = size(ctx, json, "sliding_window", config->max_length);
    read_stop_tokens(config, json_object_get(json, "eos_token_id"));
    return clamp_ok(ctx) && read_frequencies(config, ctx, json);
}

bool config_read(struct config *config, clamp_context *ctx, const char *folder)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/config.json", folder);
    json_error_t error;
    json_t *json = json_load_file(path, 0, &error);
    bool ok = json ? read_keys(config, ctx, json) : refuse(ctx, "%s: %s", path, error.text);
    json_decref(json);
    return ok;
}

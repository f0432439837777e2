#include "gpt_config.h"

#include "positions.h"

#include <float.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_HEAD_SIZE = 64, TRANSFORMERS_DEFAULT_HEADS = 12 };

#define SETTING_PREFIX "gpt."

static const char *const setting_names[GPT_SETTING_COUNT] = {
    [GPT_HEADS] = SETTING_PREFIX "n_head",
    [GPT_ACTIVATION] = SETTING_PREFIX "activation_function",
    [GPT_EPSILON] = SETTING_PREFIX "layer_norm_epsilon",
    [GPT_SCALE_BY_HEAD_SIZE] = SETTING_PREFIX "scale_attn_weights",
    [GPT_SCALE_BY_LAYER] = SETTING_PREFIX "scale_attn_by_inverse_layer_idx",
};

/* Checkpoints store the index, so add at the end. */
static const struct {
    clamp_tensor *(*apply)(clamp_tensor *x);
    const char *names[5];
} activations[] = {
    {clamp_gelu_tanh,
     {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"}},
    {clamp_gelu, {"gelu", "gelu_python"}},
    {clamp_relu, {"relu"}},
    {clamp_silu, {"silu", "swish"}},
    {clamp_tanh, {"tanh"}},
};

clamp_tensor *gpt_activation(const struct gpt_config *config, clamp_tensor *x)
{
    return activations[config->settings[GPT_ACTIVATION].value].apply(x);
}

union double_bits {
    double number;
    int64_t bits;
};

double gpt_epsilon(const struct gpt_config *config)
{
    return (union double_bits){.bits = config->settings[GPT_EPSILON].value}.number;
}

void gpt_default_settings(struct gpt_config *config)
{
    const int64_t values[GPT_SETTING_COUNT] = {
        [GPT_HEADS] = config->width % DEFAULT_HEAD_SIZE ? 0 : config->width / DEFAULT_HEAD_SIZE,
        [GPT_EPSILON] = (union double_bits){1e-5}.bits,
        [GPT_SCALE_BY_HEAD_SIZE] = true,
    };
    for (int i = 0; i < GPT_SETTING_COUNT; i++)
        config->settings[i] = (clamp_position){setting_names[i], values[i]};
}

static const char *key_of(enum gpt_setting setting)
{
    return setting_names[setting] + strlen(SETTING_PREFIX);
}

static bool is_string(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

/* transformers lets the common name of a key override GPT-2's own, and *key becomes that name. */
static const json_t *find_key(const json_t *json, const char **key)
{
    static const char *const aliases[][2] = {{"n_head", "num_attention_heads"},
                                             {"n_embd", "hidden_size"},
                                             {"n_layer", "num_hidden_layers"},
                                             {"n_positions", "max_position_embeddings"}};
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(*key, aliases[i][0]) == 0 && json_object_get(json, aliases[i][1]))
            *key = aliases[i][1];
    return json_object_get(json, *key);
}

/* -1 for a value of the wrong kind. */
static int64_t parse_setting(enum gpt_setting setting, const json_t *value)
{
    if (setting == GPT_HEADS)
        return json_is_integer(value) ? json_integer_value(value) : -1;
    if (setting == GPT_EPSILON)
        return json_is_number(value) ? (union double_bits){json_number_value(value)}.bits : -1;
    if (setting != GPT_ACTIVATION)
        return json_is_boolean(value) ? json_is_true(value) : -1;
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        for (size_t k = 0; k < COUNT_OF(activations[i].names) && activations[i].names[k]; k++)
            if (is_string(value, activations[i].names[k]))
                return (int64_t)i;
    return -1;
}

/* NULL if the setting can be run, and otherwise what it must be. */
static const char *check_setting(const struct gpt_config *config, enum gpt_setting setting)
{
    int64_t value = config->settings[setting].value;
    if (setting == GPT_HEADS)
        return value > 0 && config->width % value == 0
                   ? NULL
                   : "it must be a whole number that divides the width";
    if (setting == GPT_EPSILON)
        return value >= 0 && gpt_epsilon(config) <= FLT_MAX ? NULL
                                                            : "it must be a number from 0 up";
    if (setting == GPT_ACTIVATION)
        return (uint64_t)value < COUNT_OF(activations)
                   ? NULL
                   : "gpt has gelu_new, gelu, relu, silu and tanh";
    return value == 0 || value == 1 ? NULL : "it must be true or false";
}

static bool refuse_key(const char *path, const char *key, const json_t *value, const char *why)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    complain("%s: %s is %.200s, but %s", path, key, text ? text : "left to its default", why);
    free(text);
    return false;
}

static bool check_sizes(const struct gpt_config *config, const json_t *json, const char *path)
{
    const struct {
        const char *key;
        int64_t size;
    } sizes[] = {{"vocab_size", config->vocabulary},
                 {"n_positions", config->positions},
                 {"n_embd", config->width},
                 {"n_inner", config->hidden},
                 {"n_layer", config->layers}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *key = sizes[i].key;
        const json_t *value = find_key(json, &key);
        char why[96];
        snprintf(why, sizeof why, "the weights have %lld. Is it another model's file?",
                 (long long)sizes[i].size);
        if (value && !json_is_null(value) && json_number_value(value) != (double)sizes[i].size)
            return refuse_key(path, key, value,
                              json_is_number(value) ? why : "it must be a number");
    }
    return true;
}

static bool check_architecture(const json_t *json, const char *path)
{
    static const struct {
        const char *key, *why;
        json_type refused;
    } keys[] = {
        {"tie_word_embeddings", "gpt's output layer is always its token table", JSON_FALSE},
        {"is_causal", "gpt's attention is always causal", JSON_FALSE},
        {"pruned_heads", "gpt cannot prune heads", JSON_OBJECT},
        {"quantization_config", "gpt does not run quantised models", JSON_OBJECT},
        {"auto_map", "gpt cannot run a model's own Python code", JSON_OBJECT},
    };
    const json_t *value = json_object_get(json, "model_type");
    if (value && !is_string(value, "gpt2"))
        return refuse_key(path, "model_type", value, "gpt runs only gpt2");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        value = json_object_get(json, keys[i].key);
        if (value && json_typeof(value) == keys[i].refused &&
            (!json_is_object(value) || json_object_size(value) > 0))
            return refuse_key(path, keys[i].key, value, keys[i].why);
    }
    return true;
}

static bool take_settings(struct gpt_config *config, const json_t *json, const char *path)
{
    if (json_object_get(json, "model_type"))
        config->settings[GPT_HEADS].value = TRANSFORMERS_DEFAULT_HEADS;
    for (int i = 0; i < GPT_SETTING_COUNT; i++) {
        const char *key = key_of(i);
        const json_t *value = find_key(json, &key);
        if (value)
            config->settings[i].value = parse_setting(i, value);
        const char *why = check_setting(config, i);
        if (why)
            return refuse_key(path, key, value, why);
    }
    return true;
}

static bool has_config_beside(char config_path[PATH_MAX], const char *path)
{
    const char *slash = strrchr(path, '/');
    snprintf(config_path, PATH_MAX, "%.*sconfig.json", slash ? (int)(slash + 1 - path) : 0, path);
    return access(config_path, F_OK) == 0;
}

/* Hugging Face's cache has it beside a link to the weights, and a user's link leads to it. The
 * weights may also be named by their folder. */
static bool find_config(char config_path[PATH_MAX], const char *path)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s/", path);
    if (access(target, F_OK) == 0)
        return has_config_beside(config_path, target);
    return has_config_beside(config_path, path) ||
           (realpath(path, target) && has_config_beside(config_path, target));
}

static bool read_config_file(struct gpt_config *config, const char *path)
{
    json_error_t error;
    json_t *json = json_load_file(path, JSON_ALLOW_NUL, &error);
    if (!json_is_object(json))
        complain("%s, which says what model the weights beside it are, is not a JSON object in "
                 "UTF-8 without a byte-order mark: %s (line %d)",
                 path, json ? "it is a list" : error.text, json ? 1 : error.line);
    bool ok = json_is_object(json) && check_architecture(json, path) &&
              check_sizes(config, json, path) && take_settings(config, json, path);
    json_decref(json);
    return ok;
}

/* The checkpoint wins, as its folder may hold the config of any other model. */
static void name_differences(const struct gpt_config *config, const char *config_path,
                             const char *path)
{
    json_t *json = json_load_file(config_path, JSON_ALLOW_NUL, NULL);
    for (int i = 0; i < GPT_SETTING_COUNT; i++) {
        const char *key = key_of(i);
        const json_t *value = find_key(json, &key);
        if (value && parse_setting(i, value) != config->settings[i].value)
            say("%s was trained with another %s than %s gives, and keeps its own", path, key,
                config_path);
    }
    json_decref(json);
}

/* One that lacks them was trained with the defaults. */
static bool read_stored_settings(struct gpt_config *config, const clamp_weights *file,
                                 const char *path)
{
    for (int i = 0; i < GPT_SETTING_COUNT; i++) {
        read_position(file, setting_names[i], &config->settings[i].value);
        if (check_setting(config, i))
            return complain("%s is damaged, or from a newer clamp: its %s cannot be used", path,
                            key_of(i));
    }
    return true;
}

static bool read_settings(struct gpt_config *config, const clamp_weights *file, const char *path)
{
    char config_path[PATH_MAX];
    int64_t seed;
    bool has_config = find_config(config_path, path);
    bool is_checkpoint = read_position(file, SEED_POSITION, &seed);
    gpt_default_settings(config);
    if (is_checkpoint ? !read_stored_settings(config, file, path)
                      : has_config && !read_config_file(config, config_path))
        return false;
    if (check_setting(config, GPT_HEADS))
        return complain("%s has a width of %lld, which heads of %d do not divide. Put the model's "
                        "config.json beside it, for its n_head",
                        path, (long long)config->width, DEFAULT_HEAD_SIZE);
    if (is_checkpoint && has_config)
        name_differences(config, config_path, path);
    say("gpt takes %lld heads and %s from %s, and has no dropout",
        (long long)config->settings[GPT_HEADS].value,
        activations[config->settings[GPT_ACTIVATION].value].names[0],
        is_checkpoint ? path
        : has_config  ? config_path
                      : "its defaults, as the weights have no config.json");
    return true;
}

bool gpt_config_read(struct gpt_config *config, clamp_context *ctx, const char *path)
{
    clamp_weights *file = clamp_weights_open(ctx, path);
    bool ok = file && gpt_sizes_read(config, file, path) && read_settings(config, file, path);
    clamp_weights_close(&file);
    return ok;
}

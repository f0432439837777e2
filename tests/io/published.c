/* Weights in the forms that they are published in, and saving part of a model. */
#include "support/files.h"
#include "support/network.h"

#include <sys/stat.h>

#define PUBLISHED(name) (TESTS_FOLDER "/fixtures/published/" name)
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *write_text(const char *name, const char *text)
{
    return write_file(temp_path(name), text, strlen(text));
}

/* The names in a file, in order, each with its type and a space. */
static const char *contents_of(const char *path)
{
    static char list[1024];
    clamp_weights *file = clamp_weights_open(ctx, path);
    const clamp_weights_entry *entry;
    *list = '\0';
    for (int i = 0; (entry = clamp_weights_at(file, i)); i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s:%s ", entry->name,
                 entry->stored_type);
    clamp_weights_close(&file);
    return list;
}

#define CHECK_CONTENTS(path, expected)                                                             \
    CHECKF(strcmp(contents_of(path), expected) == 0, "%s", contents_of(path))

#define FC1_SHARD "\"fc1.weight\": \"a\", \"fc1.bias\": \"a\""
#define INDEX(map) write_text("shards/model.safetensors.index.json", "{\"weight_map\": {" map "}}")

TEST(shards_load_by_their_index_or_its_folder)
{
    struct network saved = network_new(ctx), loaded = network_new(ctx);
    const char *folder = temp_path("shards");
    CHECK(mkdir(folder, 0700) == 0);
    clamp_model_save(saved.model, temp_path("shards/a"), CLAMP_SAVE_OPTS(.only = "fc1.*"));
    clamp_model_save(saved.model, temp_path("shards/b"), CLAMP_SAVE_OPTS(.only = "fc2.*"));
    const char *index = INDEX("\"fc2.bias\": \"b\", " FC1_SHARD ", \"fc2.weight\": \"b\"");
    CHECK_CONTENTS(index, "fc2.weight:F32 fc2.bias:F32 fc1.weight:F32 fc1.bias:F32 ");
    CHECK(clamp_model_load(loaded.model, folder, NULL) && same_weights(saved.model, loaded.model));

    struct bytes shard = file_bytes(temp_path("shards/b"));
    shard.data[shard.size - 1] ^= 1;
    write_file(temp_path("shards/b"), shard.data, shard.size);
    clamp_model_load(loaded.model, folder, NULL);
    CHECK_ERROR(CLAMP_ERROR_FILE, "shards/b", "checksum");
    clamp_weights_open(ctx, INDEX(FC1_SHARD ", \"fc2.bias\": \"c\""));
    CHECK_ERROR(CLAMP_ERROR_FILE, "index.json", "the shard c", "not in its folder");
    clamp_weights_open(ctx, INDEX("\"fc2.bias\": \"a\""));
    CHECK_ERROR(CLAMP_ERROR_FILE, "puts fc2.bias in a, which lacks it");
    clamp_weights_open(ctx, INDEX("\"fc1.bias\": \"../shards/a\""));
    CHECK_ERROR(CLAMP_ERROR_FILE, "in its own folder");
    clamp_weights_open(ctx, INDEX("\"fc1.bias\": \"model.safetensors.index.json\""));
    CHECK_ERROR(CLAMP_ERROR_FILE, "is not a safetensors");
    clamp_weights_open(ctx, INDEX("\"fc1.bias\": "));
    CHECK_ERROR(CLAMP_ERROR_FILE, "what is left of one");
}

TEST(each_8_bit_float_is_widened_as_in_pytorch)
{
    clamp_weights *file = clamp_weights_open(ctx, PUBLISHED("fp8.safetensors"));
    const char *const *name = LIST("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu");
    for (char widened[32]; *name; name++) {
        snprintf(widened, sizeof widened, "%s.widened", *name);
        double *expected = values_of(clamp_weights_tensor(file, widened));
        test_values(clamp_weights_tensor(file, *name), expected, 256, 0, *name, __LINE__);
        free(expected);
    }
    clamp_weights_close(&file);
}

/* A [130, 4] weight of twos, with scales of 1, 2, 3 and so on. */
static clamp_tensor *load_scaled(const char *ending, const char *shape, int count)
{
    struct {
        uint8_t weights[130 * 4];
        float scales[130];
    } data;
    memset(data.weights, 0x40, sizeof data.weights);
    for (int i = 0; i < count; i++)
        data.scales[i] = (float)i + 1;
    char header[512];
    snprintf(header, sizeof header,
             "{\"w\": {\"dtype\": \"F8_E4M3\", \"shape\": [130, 4], \"data_offsets\": [0, 520]},"
             " \"w%s\": {\"dtype\": \"F32\", \"shape\": %s, \"data_offsets\": [520, %d]}}",
             ending, shape, 520 + 4 * count);
    clamp_model *model = model_of(clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(130, 4)));
    clamp_model_load(model, write_safetensors(temp_path("scaled"), header, &data, 520 + 4 * count),
                     CLAMP_LOAD_OPTS(.refuse_extra = 1));
    return clamp_slice(clamp_model_get(model, "w"), 0, 127, 129, 1);
}

TEST(a_model_gets_8_bit_weights_times_their_scales)
{
    CHECK_VALUES(load_scaled("_scale", "[]", 1), 0, 2, 2, 2, 2, 2, 2, 2, 2);
    CHECK_VALUES(load_scaled("_scale", "[130, 1]", 130), 0, 256, 256, 256, 256, 258, 258, 258, 258);
    CHECK_VALUES(load_scaled("_scale_inv", "[2, 2]", 4), 0, 2, 2, 4, 4, 6, 6, 8, 8);
    load_scaled("_scale", "[3]", 3);
    CHECK_ERROR(CLAMP_ERROR_FILE, "w_scale is not floats for the whole of its weight");
}

TEST(a_tied_weight_loads_by_either_name)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "head", 2, 3, CLAMP_LINEAR_OPTS(.bias = 0));
    clamp_embedding_new(model, "table", 3, 2, NULL);
    CHECK_CONTENTS(PUBLISHED("tied.safetensors"), "head.weight:F32 ");
    CHECK(clamp_model_load(model, PUBLISHED("tied.safetensors"), NULL));
    CHECK(same_bits(clamp_model_get(model, "head.weight"), clamp_model_get(model, "table.weight")));
}

TEST(names_and_pins_are_renamed)
{
    struct network saved = network_new(ctx);
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "body.in", 12, 20, NULL);
    clamp_linear_new(model, "body.2", 20, 3, NULL);
    const char *path = temp_path("old_names");
    clamp_policy_set_site(ctx, "fc1/linear#0", CLAMP_RULE_FLOAT);
    clamp_model_save(saved.model, path, CLAMP_SAVE_OPTS(.prefix = "net."));
    clamp_policy_set_site(ctx, "fc1/linear#0", CLAMP_RULE_DEFAULT);
    CHECK(clamp_model_load(
        model, path,
        CLAMP_LOAD_OPTS(.prefix = "net.", .rename = LIST("fc", "body.", ".1", ".in"))));
    CHECK(same_weights(saved.model, model));
    const char *pin = clamp_policy_site_at(ctx, 0, NULL);
    CHECK(pin && strcmp(pin, "body.in/linear#0") == 0);
    clamp_policy_set_site(ctx, pin, CLAMP_RULE_DEFAULT);

    clamp_model_load(model, path, CLAMP_LOAD_OPTS(.rename = LIST("fc1", "fc2")));
    CHECK_ERROR(CLAMP_ERROR_FILE, "would both be renamed net.fc2.");
    clamp_model_load(model, path, CLAMP_LOAD_OPTS(.rename = LIST("fc1")));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "\"fc1\" with no replacement");
}

TEST(patterns_choose_what_may_be_missing_and_what_is_loaded)
{
    struct network saved = network_new(ctx), loaded = network_new(ctx);
    const char *body = temp_path("body"), *whole = temp_path("whole");
    clamp_model_save(saved.model, body, CLAMP_SAVE_OPTS(.only = "fc1.*"));
    clamp_model_save(saved.model, whole, NULL);
    clamp_model_load(loaded.model, body, CLAMP_LOAD_OPTS(.allow_missing_pattern = "*.bias"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "Missing: fc2.weight.");
    clamp_model_load(loaded.model, body, CLAMP_LOAD_OPTS(.only = "fc3.*"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "none of the model's tensors that match \"fc3.*\"");

    CHECK(clamp_model_load(loaded.model, body, CLAMP_LOAD_OPTS(.allow_missing_pattern = "fc2.*")));
    CHECK(clamp_model_load(loaded.model, whole, CLAMP_LOAD_OPTS(.only = "fc2.weight")));
    CHECK(!same_weights(saved.model, loaded.model));
    CHECK(clamp_model_load(loaded.model, whole, CLAMP_LOAD_OPTS(.only = "fc2.bias")));
    CHECK(same_weights(saved.model, loaded.model));
    CHECKF(!strstr(test_log(), "lacks") && !strstr(test_log(), "no use"), "%s", test_log());
}

static clamp_trainer *train_the_head(struct network *net, int steps)
{
    clamp_set_requires_grad(clamp_model_get(net->model, "fc1.weight"), false);
    clamp_trainer *trainer = clamp_trainer_new(clamp_sgd_new(net->model, NULL), NULL);
    for (int step = 0; step < steps; step++)
        CHECK(clamp_trainer_step(trainer, network_loss, net));
    return trainer;
}

TEST(what_is_trained_is_saved_in_16_bits_even_if_it_is_now_frozen)
{
    struct network net = network_new(ctx);
    const char *path = temp_path("trained");
    clamp_model_add_buffer(net.model, "mean", VECTOR(CLAMP_F32, 1e6));
    train_the_head(&net, 1);
    clamp_tensor *bias = clamp_set_requires_grad(clamp_model_get(net.model, "fc2.bias"), false);
    CHECK(
        clamp_model_save(net.model, path, CLAMP_SAVE_OPTS(.trained_only = 1, .dtype = CLAMP_F16)));
    CHECK_CONTENTS(path, "mean:F32 fc1.bias:F16 fc2.weight:F16 fc2.bias:F16 ");
    clamp_tensor *rounded = clamp_cast(clamp_cast(bias, CLAMP_F16), CLAMP_F32);
    CHECK(clamp_model_load(net.model, path, CLAMP_LOAD_OPTS(.only = "fc2.*")));
    CHECK(same_bits(bias, rounded));

    struct bytes file = file_bytes(path);
    file.data[file.size - 1] ^= 1;
    clamp_model_load(net.model, write_file(path, file.data, file.size),
                     CLAMP_LOAD_OPTS(.only = "fc2.*"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "fc2.bias do not match their checksum");
    clamp_tensor_assign(bias, VECTOR(CLAMP_F32, 0, 7e4, 0));
    clamp_model_save(net.model, path, CLAMP_SAVE_OPTS(.dtype = CLAMP_F16));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "element 1 of fc2.bias is 70000", "does not fit in fp16");
    CHECK_EQ(file_bytes(path).size, file.size);
    clamp_model_save(net.model, path, CLAMP_SAVE_OPTS(.only = "fc1.w*", .trained_only = 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nothing trained that matches \"fc1.w*\"");
    clamp_model_save(net.model, path, CLAMP_SAVE_OPTS(.dtype = CLAMP_U8));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "fp32, fp16 or bf16");
    clamp_weights_save(ctx, path, NULL, 0, CLAMP_SAVE_OPTS(.dtype = CLAMP_F16));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "are for clamp_model_save");
}

TEST(a_checkpoint_of_what_is_trained_resumes_on_the_same_frozen_weights)
{
    struct network first = network_new(ctx), next = network_new(ctx);
    const char *base = temp_path("base"), *path = temp_path("run");
    clamp_model_save(first.model, base, NULL);
    clamp_checkpoint_opts run = {CLAMP_CHECKPOINT_DEFAULTS, .trainer = train_the_head(&first, 2),
                                 .trained_only = 1};
    CHECK(clamp_checkpoint_save(ctx, path, &run));
    CHECK_CONTENTS(path, "fc1.bias:F32 fc2.weight:F32 fc2.bias:F32 ");

    run.trainer = train_the_head(&next, 0);
    clamp_checkpoint_load(ctx, path, &run);
    CHECK_ERROR(CLAMP_ERROR_FILE, "the frozen fc1.weight has other values");
    CHECK(clamp_model_load(next.model, base, NULL) && clamp_checkpoint_load(ctx, path, &run));
    CHECK(same_weights(first.model, next.model));
}

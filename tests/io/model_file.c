#include "support/files.h"
#include "support/network.h"

#include <unistd.h>

#define PREFIXED FORMAT_FIXTURE("prefixed.safetensors")

static const char *file_of(const char *name, const clamp_tensor *tensor)
{
    const char *path = temp_path("one");
    clamp_weights_save(ctx, path, &(clamp_named_tensor){name, tensor}, 1, NULL);
    return path;
}

TEST(masters_and_buffers_come_back)
{
    struct network saved = network_new(ctx), loaded = network_new(ctx);
    clamp_model_add_buffer(saved.model, "mean", VECTOR(CLAMP_F32, 0.25, -INFINITY));
    clamp_model_add_buffer(loaded.model, "mean", VECTOR(CLAMP_F32, 0, 0));
    clamp_model_set_precision(saved.model, CLAMP_BF16, CLAMP_O2);
    const char *path = temp_path("model");
    CHECK(clamp_model_save(saved.model, path, CLAMP_SAVE_OPTS(.prefix = "net.")));
    const clamp_weights_entry *entry =
        clamp_weights_find(clamp_weights_open(ctx, path), "net.fc1.weight");
    CHECK(entry && entry->dtype == CLAMP_F32);

    CHECK(clamp_model_load(loaded.model, path, CLAMP_LOAD_OPTS(.prefix = "net.")));
    clamp_model_set_precision(loaded.model, CLAMP_BF16, CLAMP_O2);
    CHECK(same_weights(saved.model, loaded.model));
    CHECK_VALUES(clamp_model_get(loaded.model, "mean"), 0, 0.25, -INFINITY);
}

TEST(loading_refreshes_masters_and_cached_casts)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        clamp_model *model = clamp_model_new(ctx);
        clamp_layer *fc = clamp_linear_new(model, "fc", 3, 2, NULL);
        clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(1, 3), 1, 1, 0);
        clamp_model_set_precision(model, CLAMP_F16, level);
        clamp_autocast_begin(ctx, CLAMP_F16, level);
        clamp_apply(fc, x);
        CHECK(clamp_model_load(model, PREFIXED, CLAMP_LOAD_OPTS(.prefix = "transformer.")));
        CHECK_VALUES(clamp_apply(fc, x), 0, 7, 23);
        clamp_autocast_end(ctx);

        double *master = values_of(clamp_master(clamp_model_get(model, "fc.weight")));
        CHECK_EQ(master[3], level == CLAMP_O3 ? 1 : 1 + 0x1p-15);
        free(master);
    }
}

TEST(a_causal_mask_in_the_file_is_passed_over_or_refused)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "fc", 3, 2, NULL);
    clamp_model_load(model, PREFIXED, NULL);
    CHECK_ERROR(CLAMP_ERROR_FILE, "Missing: fc.weight, fc.bias.", "is \"transformer.\" a prefix");
    CHECK(clamp_model_load(model, PREFIXED, CLAMP_LOAD_OPTS(.prefix = "transformer.")));
    CHECK(!strstr(test_log(), "no use for"));
    clamp_model_load(model, PREFIXED, CLAMP_LOAD_OPTS(.prefix = "transformer.", .refuse_extra = 1));
    CHECK_ERROR(CLAMP_ERROR_FILE, "the model lacks", "transformer.attn.bias");
}

TEST(a_failed_load_names_every_problem_and_changes_nothing)
{
    struct network net = network_new(ctx);
    clamp_seed(ctx, 0);
    struct network before = network_new(ctx);
    const clamp_named_tensor tensors[] = {
        {"fc1.weight", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(20, 12))},
        {"fc2.weight", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(20, 3))},
        {"fc2.bias", clamp_zeros(ctx, CLAMP_I32, CLAMP_DIMS(3))},
    };
    const char *path = temp_path("unfit");
    clamp_weights_save(ctx, path, tensors, 3, NULL);
    CHECK(!clamp_model_load(net.model, path, NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "Missing: fc1.bias", "fc2.weight is [20, 3] instead of [3, 20]",
                "fc2.bias has the type I32");
    CHECK(same_weights(net.model, before.model));

    /* A fault that only reading the last tensor shows. */
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_model_add_parameter(model, "z", VECTOR(CLAMP_F32, 2));
    write_safetensors(path,
                      "{\"w\":{\"dtype\":\"F64\",\"shape\":[1],\"data_offsets\":[0,8]},"
                      "\"z\":{\"dtype\":\"F64\",\"shape\":[1],\"data_offsets\":[8,16]}}",
                      (double[]){5, 1e300}, 16);
    clamp_model_load(model, path, NULL);
    CHECK_ERROR(CLAMP_ERROR_FILE, "z holds 1e+300");
    CHECK_VALUES(clamp_model_get(model, "w"), 0, 1);
}

TEST(a_long_list_of_problems_is_counted)
{
    clamp_model *model = clamp_model_new(ctx);
    for (int i = 0; i < 100; i++) {
        char name[64];
        snprintf(name, sizeof name, "%048d", i);
        clamp_model_add_parameter(model, name, VECTOR(CLAMP_F32, 0));
    }
    clamp_model_load(model, PREFIXED, NULL);
    CHECK_ERROR(CLAMP_ERROR_FILE, "0028 and 71 more.");
}

TEST(missing_tensors_can_be_allowed)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_model_add_parameter(model, "head", VECTOR(CLAMP_F32, 2));
    const clamp_load_opts *partly = CLAMP_LOAD_OPTS(.allow_missing = 1, .prefix = "unused.");
    CHECK(clamp_model_load(model, file_of("w", VECTOR(CLAMP_F16, 5)), partly));
    CHECK_VALUES(clamp_model_get(model, "w"), 0, 5);
    CHECK_VALUES(clamp_model_get(model, "head"), 0, 2);
    CHECK(strstr(test_log(), "keep their values: head"));
    clamp_model_load(model, PREFIXED, partly);
    CHECK_ERROR(CLAMP_ERROR_FILE, "Missing: w, head");
}

TEST(a_weight_past_fp16_needs_a_master)
{
    for (clamp_dtype stored = CLAMP_F32; stored <= CLAMP_BF16; stored += CLAMP_BF16) {
        const char *path = file_of("w", VECTOR(stored, 1, 65536));
        clamp_model *model = model_of(VECTOR(CLAMP_F32, 0, 0));
        clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
        CHECK(clamp_model_load(model, path, NULL));
        clamp_model_set_precision(model, CLAMP_F16, CLAMP_O3);
        clamp_model_load(model, path, NULL);
        CHECK_ERROR(CLAMP_ERROR_FILE, "element 1 of w is 65536", "fp16");
    }
}

TEST(a_norms_gamma_and_beta_are_its_weight_and_bias)
{
    const char *path = temp_path("bert");
    const clamp_named_tensor tensors[] = {{"bert.LayerNorm.gamma", VECTOR(CLAMP_F32, 2, 3)},
                                          {"bert.LayerNorm.beta", VECTOR(CLAMP_F32, 4, 5)}};
    CHECK(clamp_weights_save(ctx, path, tensors, 2, NULL));
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer_norm_new(model, "LayerNorm", CLAMP_DIMS(2), NULL);
    clamp_linear_new(model, "head", 2, 1, NULL);
    CHECK(clamp_model_load(
        model, path, CLAMP_LOAD_OPTS(.prefix = "bert.", .allow_missing = 1, .refuse_extra = 1)));
    CHECK_VALUES(clamp_model_get(model, "LayerNorm.weight"), 0, 2, 3);
    CHECK_VALUES(clamp_model_get(model, "LayerNorm.bias"), 0, 4, 5);
}

static void keep_message(void *user, clamp_log_level level, const char *message)
{
    (void)level;
    snprintf(user, 256, "%s", message);
}

TEST(weights_that_the_model_lacks_get_a_warning_and_counters_do_not)
{
    const char *path = temp_path("extra");
    clamp_tensor *one = VECTOR(CLAMP_F32, 1);
    const clamp_named_tensor tensors[] = {
        {"w", one}, {"bn.num_batches_tracked", one}, {"fc2.weight", one}};
    CHECK(clamp_weights_save(ctx, path, tensors, 3, NULL));
    char warning[256] = "";
    clamp_context *own = clamp_open(
        CLAMP_OPEN_OPTS(.log = keep_message, .log_user = warning, .log_level = CLAMP_LOG_WARNING));
    clamp_model *model = clamp_model_new(own);
    clamp_model_add_parameter(model, "w", clamp_zeros(own, CLAMP_F32, CLAMP_DIMS(1)));
    CHECK(clamp_model_load(model, path, NULL));
    CHECKF(strstr(warning, "no use for fc2.weight") && !strstr(warning, "num_batches"), "%s",
           warning);
    clamp_close(&own);
}

TEST(a_flipped_bit_in_saved_weights_is_refused)
{
    const char *path = temp_path("flipped");
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *w = clamp_model_add_parameter(model, "w", VECTOR(CLAMP_F32, 1));
    CHECK(clamp_model_save(model, path, NULL));
    struct bytes file = file_bytes(path);
    file.data[file.size - 1] ^= (char)0x80;
    CHECK(!clamp_model_load(model, write_file(path, file.data, file.size), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "the values of w do not match their checksum");
    CHECK_VALUES(w, 0, 1);
}

TEST(a_link_that_was_made_for_the_file_is_followed)
{
    CHECK(symlink("elsewhere", temp_path("link")) == 0);
    CHECK(clamp_model_save(model_of(VECTOR(CLAMP_F32, 1)), temp_path("link"), NULL));
    CHECK(same_files(temp_path("link"), temp_path("elsewhere")));
}

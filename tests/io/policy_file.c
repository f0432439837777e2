#include "support/files.h"
#include "support/network.h"

static clamp_context *fresh(void)
{
    return clamp_open(NULL);
}

static bool load_text(clamp_context *context, const char *text)
{
    return clamp_policy_load(context, write_file(temp_path("typed.policy"), text, strlen(text)));
}

static bool has_site(clamp_context *context, int index, const char *pattern, clamp_rule expected)
{
    clamp_rule rule;
    const char *found = clamp_policy_site_at(context, index, &rule);
    return found && strcmp(found, pattern) == 0 && rule == expected;
}

TEST(a_saved_file_reads_as_documented_and_takes_effect)
{
    clamp_context *first = fresh(), *second = fresh();
    clamp_policy_set_op(first, "softmax", CLAMP_RULE_LOW);
    clamp_policy_set_site(first, "*", CLAMP_RULE_WIDEST);
    clamp_policy_set_site(first, "my block/relu#0", CLAMP_RULE_FLOAT);
    CHECK(clamp_policy_save(first, temp_path("saved.policy")));
    struct bytes file = file_bytes(temp_path("saved.policy"));
    CHECK(strncmp(file.data, "clamp-policy 1\n", 15) == 0);
    CHECK(strstr(file.data, "\nop softmax low\nsite * widest\nsite \"my block/relu#0\" float\n"));

    CHECK(clamp_policy_load(second, temp_path("saved.policy")));
    CHECK_EQ(clamp_policy_get_op(second, "softmax", CLAMP_O1), CLAMP_RULE_LOW);
    clamp_tensor *x = clamp_zeros(second, CLAMP_F16, CLAMP_DIMS(2));
    clamp_scope_begin(second, "my block");
    CHECK_EQ(clamp_tensor_dtype(clamp_relu(x)), CLAMP_F32);
    CHECK_EQ(clamp_tensor_dtype(clamp_relu(x)), CLAMP_F16);
    clamp_close(&first);
    clamp_close(&second);
}

/* Written by the first release, and never made again. */
TEST(loads_format_1)
{
    clamp_context *context = fresh();
    CHECK(clamp_policy_load(context, FORMAT_FIXTURE("policy_1.txt")));
    CHECK_EQ(clamp_policy_get_op(context, "softmax", CLAMP_O1), CLAMP_RULE_LOW);
    CHECK(has_site(context, 0, "conv1/conv3d#0", CLAMP_RULE_FLOAT));
    CHECK(has_site(context, 1, "my block/*", CLAMP_RULE_WIDEST));
    CHECK(has_site(context, 2, "größe \"1\"/mul#2", CLAMP_RULE_LOW));
    clamp_close(&context);
}

TEST(any_name_comes_back)
{
    static const char *const odd[] = {
        "#0",     "\"*\"",  "'*",  "a\\x41*",    "a b\\*\\",           " * ",    "a\r\nb#1",
        "é/日#0", "\xff#0", "“*”", "a\xc2\xa0*", "\xef\xbb\xbf/add#0", "a # b*", "\xed\xa0\x80*",
    };
    clamp_context *first = fresh(), *second = fresh();
    for (size_t i = 0; i < COUNT_OF(odd); i++)
        clamp_policy_set_site(first, odd[i], CLAMP_RULE_LOW);
    for (int byte = 1; byte < 256; byte++)
        clamp_policy_set_site(first, (char[]){(char)byte, '#', (char)byte, 0}, CLAMP_RULE_FLOAT);
    clamp_policy_save(first, temp_path("odd.policy"));
    CHECKF(clamp_policy_load(second, temp_path("odd.policy")), "%s", clamp_error_message(second));

    int count = 0;
    clamp_rule rule;
    for (const char *name; (name = clamp_policy_site_at(first, count, &rule)); count++)
        CHECKF(has_site(second, count, name, rule), "rule %d", count);
    CHECK(count == COUNT_OF(odd) + 255);
    CHECK(!clamp_policy_site_at(second, count, NULL));
    clamp_close(&first);
    clamp_close(&second);
}

TEST(files_as_people_type_them)
{
    static const char *const texts[] = {
        "clamp-policy 1\nop exp low\nsite fc1/linear#0 float",
        "\xef\xbb\xbf"
        "clamp-policy 1\r\n\r\nop exp low\r\nsite fc1/linear#0 float\r\n",
        "clamp-policy 1\rop exp low\rsite fc1/linear#0 float\r",
        "# pins\n\n  clamp-policy\t1 # v\n\top  exp  low  \n#\nsite fc1/linear#0 float # it's "
        "big\n",
        "Clamp-Policy 1\nOP exp Low\nSite \"fc1/linear#0\" FP32\n",
        "clamp-policy 1\nop\xc2\xa0"
        "exp low\nclamp-policy 1\nsite 'fc1/line\\x61r#0' float\n",
        "clamp-policy 1\nsite a* low\nop exp low\nsite fc1/linear#0 float\nsite a* default\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        clamp_context *context = fresh();
        CHECKF(load_text(context, texts[i]), "%zu: %s", i, clamp_error_message(context));
        CHECK_EQ(clamp_policy_get_op(context, "exp", CLAMP_O1), CLAMP_RULE_LOW);
        CHECK(has_site(context, 0, "fc1/linear#0", CLAMP_RULE_FLOAT));
        CHECK(!clamp_policy_site_at(context, 1, NULL));
        clamp_close(&context);
    }
}

TEST(a_failed_load_names_the_line_and_changes_nothing)
{
    static const char *const faults[][2] = {
        {"op expp low", "no op \"expp\""},       {"op reshape float", "fixed"},
        {"site fc1 float", "can match no site"}, {"site fc1/* fp16", "\"fp16\" is not a rule"},
        {"site fc1/*", "too few words"},         {"site my layer/* float", "too many words"},
        {"pin fc1/* float", "not op or site"},   {"site \"fc1/* float", "closing \" is missing"},
        {"site \"fc1\\/*\" float", "backslash"}, {"site \"fc1\\x00*\" float", "backslash"},
        {"site \"fc1*\\", "backslash"},          {"site “fc1/*” float", "typographic"},
        {"clamp-policy 2", "version 2"},
    };
    clamp_context *context = fresh();
    clamp_policy_set_site(context, "own*", CLAMP_RULE_LOW);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char text[200];
        snprintf(text, sizeof text,
                 "clamp-policy 1\r\nsite own* default\n\nop exp low\nsite new* float\n%s\n",
                 faults[i][0]);
        CHECK(!load_text(context, text));
        CHECK_ERROR_IN(context, CLAMP_ERROR_FILE, "typed.policy: line 6: ", faults[i][1]);
        CHECK(has_site(context, 0, "own*", CLAMP_RULE_LOW));
        CHECK(!clamp_policy_site_at(context, 1, NULL));
        CHECK_EQ(clamp_policy_get_op(context, "exp", CLAMP_O1), CLAMP_RULE_FLOAT);
    }
    clamp_close(&context);
}

TEST(a_file_holds_as_many_rules_as_a_context)
{
    const char *path = temp_path("many.policy");
    clamp_context *first = fresh(), *second = fresh();
    char pattern[16];
    for (int i = 0; i < 100000; i++) {
        snprintf(pattern, sizeof pattern, "add#%d", i);
        clamp_policy_set_site(first, pattern, CLAMP_RULE_FLOAT);
    }
    CHECK(!clamp_policy_set_site(first, "*", CLAMP_RULE_LOW));
    CHECK_ERROR_IN(first, CLAMP_ERROR_ARGUMENT, "limit of 100000 rules");
    clamp_optim *optim = clamp_sgd_new(model_of(clamp_zeros(first, CLAMP_F32, CLAMP_SCALAR)), NULL);
    CHECK(clamp_checkpoint_save(first, path, CLAMP_CHECKPOINT_OPTS(.optim = optim)));
    CHECK(clamp_policy_save(first, path) && clamp_policy_load(second, path));
    CHECK(has_site(second, 99999, "add#99999", CLAMP_RULE_FLOAT));

    FILE *file = fopen(path, "a");
    CHECK(fputs("site * low\n", file) >= 0 && fclose(file) == 0 &&
          !clamp_policy_load(second, path));
    CHECK_ERROR_IN(second, CLAMP_ERROR_FILE, "line 100003", "limit of 100000 rules");
    clamp_close(&first);
    clamp_close(&second);
}

TEST(other_files_are_refused)
{
    load_text(ctx, "# pins\nsite a* float\n");
    CHECK_ERROR(CLAMP_ERROR_FILE, "line 2", "begins with the line \"clamp-policy 1\"");
    load_text(ctx, "# nothing\n");
    CHECK_ERROR(CLAMP_ERROR_FILE, "no policy file");
    load_text(ctx, "");
    CHECK_ERROR(CLAMP_ERROR_FILE, "is empty");
    clamp_policy_load(ctx, write_file(temp_path("wide"), "\xff\xfe#\0\n\0", 6));
    CHECK_ERROR(CLAMP_ERROR_FILE, "UTF-16");
    clamp_policy_load(ctx, temp_path("missing"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "missing: cannot be opened");
    clamp_policy_load(ctx, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_policy_load");
    clamp_policy_save(ctx, temp_path("no/folder"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "cannot be written");
    CHECK(!clamp_policy_load(NULL, "a") && !clamp_policy_save(NULL, "a"));
}

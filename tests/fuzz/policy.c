/* A refused file changes no rule. An accepted one gives rules that survive a save and a load, and
 * the same ones with a byte-order mark, CRLF and blank lines. */
#include "fuzz/fuzz.h"

#include "autograd/state.h"

static clamp_context *open_with_rules(void)
{
    clamp_context *ctx = fuzz_open();
    REQUIRE(clamp_policy_set_site(ctx, "fc1/*", CLAMP_RULE_FLOAT));
    REQUIRE(clamp_policy_set_op(ctx, "softmax", CLAMP_RULE_LOW));
    return ctx;
}

static bool load(clamp_context *ctx, const void *text, size_t size)
{
    struct text path = fuzz_path("policy");
    fuzz_write(path.chars, text, size);
    return fuzz_outcome(ctx, clamp_policy_load(ctx, path.chars), path.chars);
}

/* Closes `other`. */
static void require_same_rules(clamp_context *ctx, clamp_context *other)
{
    struct rules *left = &autograd_state(ctx)->rules, *right = &autograd_state(other)->rules;
    REQUIRE(rules_count(left) == rules_count(right));
    for (size_t i = 0; i < rules_count(left); i++) {
        const struct rule *a = rules_at(left, i), *b = rules_at(right, i);
        REQUIRE(a->for_sites == b->for_sites && a->rule == b->rule);
        REQUIRE(strcmp(name_string(ctx, a->name), name_string(other, b->name)) == 0);
    }
    fuzz_close(other);
}

static void check_round_trip(clamp_context *ctx)
{
    struct text path = fuzz_path("saved");
    clamp_context *other = fuzz_open();
    REQUIRE(clamp_policy_save(ctx, path.chars) && clamp_policy_load(other, path.chars));
    require_same_rules(ctx, other);
}

static void check_from_windows(clamp_context *ctx, const uint8_t *data, size_t size)
{
    char *text = malloc(3 + 4 * size + 1), *end = text;
    REQUIRE(text);
    end = stpcpy(end, "\xef\xbb\xbf");
    for (size_t i = 0; i < size; i++)
        end = stpcpy(end, data[i] == '\n' ? "\r\n\r\n" : (char[]){(char)data[i], 0});
    clamp_context *other = open_with_rules();
    REQUIRE(load(other, text, (size_t)(end - text)));
    require_same_rules(ctx, other);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = open_with_rules();
    if (load(ctx, data, size)) {
        check_round_trip(ctx);
        check_from_windows(ctx, data, size);
    } else {
        require_same_rules(ctx, open_with_rules());
    }
    fuzz_close(ctx);
    return 0;
}

/* The table of cases and its harness. */
#include "support/files.h"
#include "support/harness.h"

struct search {
    const char *op;
    bool found;
};

static void look_for_op(void *user, const struct op_case *op_case)
{
    struct search *search = user;
    size_t length = strcspn(op_case->name, " ");
    search->found |= length == strlen(search->op) && !strncmp(op_case->name, search->op, length);
}

static bool has_case(const char *op)
{
    struct search search = {op};
    for (const struct case_family *const *family = case_families; *family; family++) {
        (*family)->small((struct visitor){look_for_op, &search});
        (*family)->large((struct visitor){look_for_op, &search});
    }
    return search.found;
}

TEST(every_op_has_a_case)
{
    const char *op;
    for (int i = 0; (op = clamp_op_name(ctx, i)); i++)
        CHECKF(has_case(op), "%s has no case in tools/cases/ops", op);
    CHECK(!has_case("sigm") && !has_case("conv"));
}

TEST(every_family_is_run_by_a_test_program)
{
    for (const struct case_family *const *family = case_families; *family; family++) {
        char path[4096], call[128];
        snprintf(path, sizeof path, "%s/ops/%s.c", TESTS_FOLDER, (*family)->name);
        snprintf(call, sizeof call, "\nTEST_CASES(%s_cases)", (*family)->name);
        char *source = read_text_file(path);
        CHECKF(source && strstr(source, call), "%s lacks%s", path, call);
        free(source);
    }
}

/* Forward only and in one type, as they are large. */
static void run_once(void *unused, const struct op_case *op_case)
{
    (void)unused;
    clamp_tensor *in[MAX_CASE_INPUTS + 1];
    clamp_scope_begin(ctx, NULL);
    make_case_inputs(ctx, op_case, CLAMP_F16, in);
    bool differentiable = clamp_requires_grad(op_case->run(in, op_case->args));
    test_check(clamp_sync(ctx) && differentiable, op_case->file, op_case->line, "%s: %s",
               op_case->name, clamp_error_message(ctx));
    clamp_scope_end(ctx, NULL);
    clamp_clear_error(ctx);
}

TEST(every_benchmark_case_runs)
{
    for (const struct case_family *const *family = case_families; *family; family++)
        if ((*family)->bench)
            (*family)->bench((struct visitor){run_once});
}

static bool passes(double actual, double expected, double tolerance)
{
    struct tally tally = {0};
    bool held =
        tally_compare(&tally, "x", &actual, &expected, 1, (struct tolerance){tolerance, tolerance});
    CHECK(held == !*tally.failure);
    return held;
}

TEST(the_comparer_rejects_nan_and_infinity)
{
    CHECK(!passes(NAN, 1, 1e30) && !passes(1, NAN, 1e30) && !passes(NAN, INFINITY, 1e30));
    CHECK(!passes(INFINITY, 1, 1e30) && !passes(1, INFINITY, 1e30));
    CHECK(!passes(-INFINITY, INFINITY, 1e30) && !passes(1.3, 1, 0.1));
    CHECK(passes(NAN, NAN, 0) && passes(INFINITY, INFINITY, 0) && passes(1.15, 1, 0.1));
}

enum fault { NO_FAULT, NAN_VALUE, WRONG_SHAPE, WRONG_GRADIENT, AN_ERROR };
enum { LENGTH = 997, FAULTY_ELEMENT = 123 };

/* The identity, with a fault. A wrong value or gradient is in one element only. */
static clamp_tensor *run_faulty(clamp_tensor **in, const void *args)
{
    enum fault fault = *(const enum fault *)args;
    clamp_tensor *spike = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(LENGTH));
    clamp_tensor_assign(clamp_select(spike, 0, FAULTY_ELEMENT),
                        clamp_full(ctx, CLAMP_F32, CLAMP_SCALAR,
                                   fault == NAN_VALUE        ? NAN
                                   : fault == WRONG_GRADIENT ? 0.01
                                                             : 0));
    clamp_tensor *x = clamp_cast(in[0], CLAMP_F32);
    clamp_tensor *y = clamp_add(x, clamp_mul(clamp_sub(x, clamp_detach(x)), spike));
    return fault == AN_ERROR      ? clamp_select(y, 5, 0)
           : fault == WRONG_SHAPE ? clamp_unsqueeze(y, 0)
                                  : y;
}

TEST(the_harness_finds_one_wrong_element_in_every_mode)
{
    static const char *const messages[] = {
        [NAN_VALUE] = "faulty in fp32: element 123 is",
        [WRONG_SHAPE] = "the shape is wrong",
        [WRONG_GRADIENT] = "faulty in fp32, gradient of input 0: element 123 is",
        [AN_ERROR] = "no axis 5",
    };
    for (enum check_mode mode = CHECK_EVERY_LAYOUT; mode <= CHECK_SELFTEST; mode++) {
        for (enum fault fault = NO_FAULT; fault <= AN_ERROR; fault++) {
            struct tally tally = {0};
            bool held = check_case(
                ctx, OP_CASE("faulty", run_faulty, cast_reference, &fault, {VAR(LENGTH)}), mode,
                &tally);
            CHECKF(fault ? !held && strstr(tally.failure, messages[fault]) : held, "fault %d: %s",
                   fault, tally.failure);
            if (fault == NO_FAULT)
                CHECK_EQ(tally.values, 2 * LENGTH * (mode == CHECK_EVERY_LAYOUT ? 11 : 3));
            clamp_clear_error(ctx);
        }
    }
}

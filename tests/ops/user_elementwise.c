/* Users' ops from expressions. */
#include "support/diagnoses.h"
#include "support/harness.h"
#include "support/network.h"

static clamp_op *snake(void)
{
    static clamp_op *op;
    if (!op)
        op = clamp_elementwise_op_new(
            ctx, "snake",
            CLAMP_ELEMENTWISE_OPTS(.forward = "a + pown(sin(k0 * a), 2) / k0",
                                   .derivatives = {"1 + sin(2 * k0 * a)"}));
    return op;
}

/* a * exp(b) * c, with a comparison as a number, a new line and the result in a derivative. */
static clamp_op *growth(void)
{
    static clamp_op *op;
    if (!op)
        op = clamp_elementwise_op_new(
            ctx, "growth",
            CLAMP_ELEMENTWISE_OPTS(.forward = "fmax(a, -INFINITY) * exp(b)\n * c * (k1 < 1)",
                                   .derivatives = {"exp(b) * c", "y", "a * exp(b)"}));
    return op;
}

static real snake_of(real x)
{
    real sine = r_function(x, sin(0.5 * x.value), 0.5 * cos(0.5 * x.value));
    return r_add(x, r_div(r_mul(sine, sine), r_constant(0.5)));
}

/* clang-format off */
DEFINE_ELEMENTWISE(snake, clamp_op_apply(snake(), CLAMP_OP_ARGS(.inputs = {a}, .constants = {0.5})),
                   snake_of(a))
DEFINE_ELEMENTWISE(growth, clamp_op_apply(growth(), CLAMP_OP_ARGS(.inputs = {a, b, c})),
                   r_mul(r_mul(a, r_exp(b)), c))
/* clang-format on */

TEST(values_and_gradients_in_every_type)
{
    CHECK_OP("snake", run_elementwise, elementwise_reference, DEFINED_ELEMENTWISE(snake),
             {VAR_IN(-1, 2, 3, 19)});
    CHECK_OP("growth", run_elementwise, elementwise_reference, DEFINED_ELEMENTWISE(growth),
             {VAR(3, 19), VAR(19), VAR(3, 1)});
}

TEST(an_expression_cannot_hide_a_nan)
{
    clamp_tensor *one = VECTOR(CLAMP_F32, 1);
    CHECK_VALUES(call_growth((clamp_tensor *[]){VECTOR(CLAMP_F16, NAN, 0), one, one}), 0, NAN, 0);
}

static clamp_dtype type_of_snake(clamp_level level, double constant)
{
    clamp_autocast_begin(ctx, CLAMP_F16, level);
    clamp_tensor *y = clamp_op_apply(
        snake(), CLAMP_OP_ARGS(.inputs = {VECTOR(CLAMP_F32, 1)}, .constants = {constant}));
    clamp_autocast_end(ctx);
    return clamp_tensor_dtype(y);
}

TEST(the_policy_knows_it_by_name)
{
    CHECK_EQ(type_of_snake(CLAMP_O1, 1), CLAMP_F32);
    CHECK_EQ(type_of_snake(CLAMP_O2, 1), CLAMP_F16);
    CHECK_EQ(type_of_snake(CLAMP_O2, 1e-9), CLAMP_F32);
    clamp_policy_set_op(ctx, "snake", CLAMP_RULE_LOW);
    CHECK_EQ(type_of_snake(CLAMP_O1, 1), CLAMP_F16);
    clamp_policy_set_op(ctx, "snake", CLAMP_RULE_DEFAULT);

    int built_in = 0;
    while (clamp_op_name(NULL, built_in))
        built_in++;
    CHECK(strcmp(clamp_op_name(ctx, built_in), "snake") == 0);
}

static clamp_tensor *growing_loss(void *model)
{
    clamp_tensor *w = clamp_cast(clamp_model_get(model, "w"), CLAMP_F16);
    clamp_tensor *y = call_growth((clamp_tensor *[]){w, VECTOR(CLAMP_F16, 12), w});
    return clamp_log(y);
}

LARGE_TEST(an_overflow_in_it_is_named_and_healed)
{
    struct heard heard = {0};
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.125)),
                          CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &heard));
    clamp_trainer_step(trainer, growing_loss, model);
    CHECK_HEARD(&heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "growth#0", "1.6e5");
    CHECK(strcmp(take_pins(), "growth#0 ") == 0);
    CHECK_NEAR(clamp_trainer_stats(trainer)->loss, 12, 1e-5);
    CHECK_VALUES(clamp_model_get(model, "w"), 1e-3, 0.75);
}

LARGE_TEST(text_that_is_not_one_expression_is_refused)
{
    static const char *const cases[][2] = {
        {"0,5 * a", "decimal point"},
        {"a * (0,5)", "decimal point"},
        {"a) + (a", "do not pair up"},
        {"exp(a", "do not pair up"},
        {"a; a", "one expression"},
        {"a // why", "one expression"},
        {"a\n#define y 1", "one expression"},
        {" ", "is missing"},
        {NULL, "is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!clamp_elementwise_op_new(
            ctx, "bad", CLAMP_ELEMENTWISE_OPTS(.forward = "a", .derivatives = {cases[i][0]})));
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "op bad: `derivatives[0]`", cases[i][1]);
    }
    CHECK(!clamp_elementwise_op_new(
        ctx, "bad", CLAMP_ELEMENTWISE_OPTS(.forward = "a * b", .derivatives = {"1"})));
    CHECK_ERROR(CLAMP_ERROR_KERNEL, "op bad", "forward:1", "'b'");
}

TEST(names_and_arguments_are_checked)
{
    const clamp_elementwise_opts *same =
        CLAMP_ELEMENTWISE_OPTS(.forward = "a", .derivatives = {"1"});
    clamp_tensor *x = VECTOR(CLAMP_F32, 1);
    snake();
    clamp_op *own_exp = clamp_elementwise_op_new(ctx, "exp", same);
    CHECK_VALUES(clamp_op_apply(own_exp, CLAMP_OP_ARGS(.inputs = {x})), 0, 1);
    CHECK_VALUES(clamp_exp(x), 1e-6, exp(1));
    CHECK_EQ(clamp_policy_get_op(ctx, "exp", CLAMP_O1), CLAMP_RULE_WIDEST);
    clamp_elementwise_op_new(ctx, "snake", same);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "already an op snake");
    clamp_elementwise_op_new(ctx, "a/b#0", same);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "letters, digits and underscores");
    clamp_op_apply(snake(), CLAMP_OP_ARGS(.inputs = {x, x}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "snake takes 1 input");
    clamp_op_apply(growth(), CLAMP_OP_ARGS(.inputs = {x, x}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "growth#", "c is NULL");
    clamp_op_apply(snake(), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no input");
    clamp_op_apply(NULL, CLAMP_OP_ARGS(.inputs = {x}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "the op is NULL");
}

/* --optimizer and --freeze. Inputs of zero give fc1.weight no gradient, so only decay moves it. */
#include "support/program.h"

static const char *data, *start, *saved;

#define RUN(...)                                                                                   \
    CLAMP("train", "--model", "mlp", "--precision", "fp32", "--data", data, "--lr", "0.125",       \
          "--steps", "2", "--save", saved, __VA_ARGS__)

static void prepare(void)
{
    saved = temp_path("saved");
    if (start)
        return;
    start = temp_path("start");
    data = ARRAYS("zeros", {"x", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 1))},
                  {"target", VECTOR(CLAMP_I32, 0, 1)});
    RUN("--steps", "0", "--save", start);
}

static double first_weight(const char *path)
{
    return clamp_tensor_item(clamp_slice(stored_tensor(path, "fc1.weight"), 0, 0, 1, 1));
}

static double shrinkage(struct outcome run)
{
    CHECK_EQ(run.status, 0);
    return first_weight(saved) / first_weight(start);
}

TEST(each_optimizer_has_pytorchs_defaults_and_takes_its_flags)
{
    prepare();
    CHECK_NEAR(shrinkage(RUN("--seed", "0")), pow(1 - 0.125 * 0.01, 2), 1e-6);
    CHECK_NEAR(shrinkage(RUN("--weight-decay", "0")), 1, 0);
    CHECK_NEAR(shrinkage(RUN("--optimizer", "adam")), 1, 0);
    CHECK_NEAR(shrinkage(RUN("--optimizer", "adam", "--weight-decay", "1", "--steps", "1")),
               1 - 0.125 / fabs(first_weight(start)), 1e-5);
    CHECK_NEAR(shrinkage(RUN("--optimizer", "sgd", "--weight-decay", "2")), 0.75 * 0.75, 1e-6);
    CHECK_NEAR(shrinkage(RUN("--optimizer", "sgd", "--weight-decay", "2", "--momentum", "0.5")),
               0.75 - 0.25 * (0.5 + 0.75), 1e-6);
    CHECK_EXIT(RUN("--resume", saved), 1, "optimizer sgd_momentum", "adamw");
    CHECK_EXIT(RUN("--momentum", "0.9"), 2, "--optimizer sgd");
}

TEST(frozen_parameters_stay)
{
    prepare();
    CHECK_EQ(shrinkage(RUN("--freeze", "fc1.*", "--freeze", "*2.bias")), 1);
    CHECK(same_bits(stored_tensor(saved, "fc2.bias"), stored_tensor(start, "fc2.bias")));
    CHECK(!same_bits(stored_tensor(saved, "fc3.bias"), stored_tensor(start, "fc3.bias")));
    CHECK_EXIT(RUN("--freeze", "fc1"), 1, "\"fc1\" matches no parameter", "fc1.weight");
    CHECK_EXIT(RUN("--freeze", "*"), 1, "frozen");
}

#include "support/program.h"

TEST(the_generator_learns_the_mean_and_the_spread)
{
    struct outcome outcome = program_wait(program_start("examples/gan", WORDS(NULL)));
    CHECKF(outcome.status == 0, "%s", outcome.err);
    CHECK_NEAR(json_field(outcome.json, "x"), 2, 0.25);
    CHECK_NEAR(json_field(outcome.json, "y"), -1, 0.25);
    CHECK_NEAR(json_field(outcome.json, "x_spread"), 0.5, 0.2);
    CHECK_NEAR(json_field(outcome.json, "y_spread"), 0.5, 0.2);
}

#include "support/harness.h"

void check_op(void *unused, const struct op_case *op_case)
{
    (void)unused;
    struct tally tally = {0};
    bool held =
        check_case(ctx, op_case, test_small_only() ? CHECK_ONE_LAYOUT : CHECK_EVERY_LAYOUT, &tally);
    test_check(held, op_case->file, op_case->line, "%s", tally.failure);
    clamp_clear_error(ctx);
}

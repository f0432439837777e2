#include "show.h"

#include <stdio.h>

static void print_warning(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    if (level == CLAMP_LOG_WARNING)
        printf("warning: %s\n", message);
}

static bool show(train_fn *train, clamp_overflow_mode mode)
{
    printf("%s mode\n", mode == CLAMP_SKIP ? "skip" : "\nheal");
    clamp_context *ctx = clamp_open(CLAMP_OPEN_OPTS(.log = print_warning));
    const clamp_train_stats *stats = clamp_trainer_stats(train(ctx, mode));
    bool ok = clamp_ok(ctx);
    if (!ok)
        printf("error: %s\n", clamp_error_message(ctx));
    printf("%lld applied, %lld skipped, %lld replayed; loss %g, loss scale %g\n",
           (long long)stats->applied, (long long)stats->skipped, (long long)stats->replayed,
           stats->loss, stats->scale);
    const char *site;
    for (int i = 0; (site = clamp_policy_site_at(ctx, i, NULL)); i++)
        printf("pinned: %s\n", site);
    clamp_close(&ctx);
    return ok;
}

int show_skip_then_heal(train_fn *train)
{
    show(train, CLAMP_SKIP);
    return show(train, CLAMP_HEAL) ? 0 : 1;
}

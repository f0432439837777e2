/* When batches are compared with fp32, and releasing the pins that they no longer need. */
#include "core/listing.h"
#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_GAP = 1024,
    FIRST_HOLD = 8, /* batches that new pins stay for; four times as many after each release */
    MAX_TRIES = 8,
};

static bool is_checked_number(int64_t number)
{
    return (number & (number - 1)) == 0 || number % LONGEST_GAP == 0;
}

static bool has_checks(const clamp_trainer *trainer)
{
    return trainer->opts.on_overflow == CLAMP_HEAL && trainer->opts.check_every != 0 &&
           trainer->opts.precision != CLAMP_F32 && trainer->opts.level != CLAMP_O0;
}

bool check_is_due(const clamp_trainer *trainer, bool has_new_pins)
{
    int64_t every = trainer->opts.check_every, done = trainer->stats.steps;
    return has_checks(trainer) &&
           (has_new_pins || (every > 0 ? done % every == 0 : is_checked_number(done + 1)));
}

/* The automatic schedule starts again with each new pin. */
static bool release_is_due(const clamp_trainer *trainer)
{
    const struct history *history = &trainer->history;
    int64_t age = trainer->stats.steps + 1 - history->pinned_at;
    return has_checks(trainer) && age >= (int64_t)FIRST_HOLD << 2 * min64(history->releases, 10) &&
           (trainer->opts.check_every > 0 ? check_is_due(trainer, false) : is_checked_number(age));
}

static struct pins healed_pins(clamp_context *ctx, struct rules *rules)
{
    struct pins pins = {host_alloc(ctx, rules_count(rules), sizeof *pins.sites)};
    const struct rule *rule;
    for (size_t i = 0; pins.sites && (rule = rules_at(rules, i)); i++)
        if (rule->healed)
            pins.sites[pins.count++] = rule->name;
    return pins;
}

struct release {
    const struct batch *batch;
    struct rerun fp32;
    double scale, floor; /* of this rank's loss */
};

/* A site that did not run tells nothing, and one near its limit would soon be pinned again. */
static bool must_stay(const struct release *release, int site)
{
    const struct record *in_fp32 = trace_find(&release->fp32.trace, site);
    double limit = dtype_overflow_limit(release->batch->precision) / SAFE_HEADROOM;
    return !release->fp32.finite || !in_fp32 || largest_stored(in_fp32) > limit ||
           (in_fp32->has_grad && largest_in(&in_fp32->grad.values) * release->floor > limit);
}

/* At the current scale, or the lower one that these sites' gradients would then need. */
static void lower_scale_to_fit(struct release *release, int site)
{
    const struct record *in_fp32 = trace_find(&release->fp32.trace, site);
    double largest = in_fp32->has_grad ? largest_in(&in_fp32->grad.values) : 0;
    while (largest * release->scale * 2 > dtype_overflow_limit(release->batch->precision))
        release->scale /= 2;
}

static bool is_sound(void *user, struct pins pins)
{
    const struct release *release = user;
    struct rerun rerun =
        rerun_batch(release->batch, (struct rerun_opts){release->scale, pins, .sampled = true});
    bool sound = rerun_is_clean(&rerun) &&
                 !first_wrong_result(&rerun.samples, &release->fp32.samples, WRONG_RESULT / 2,
                                     (struct site_error){0})
                      .site &&
                 (!has_faint_gradient(&rerun.samples) ||
                  worst_gradient_error(&rerun.samples, release->scale, &release->fp32.samples, 1) <=
                      WRONG_GRADIENT / 4);
    rerun_free(&rerun);
    return sound;
}

/* Of `all`, which the rules must not hold just now. The caller frees the sites. */
static struct pins needed_pins(const clamp_trainer *trainer, const struct batch *batch,
                               struct pins all)
{
    clamp_context *ctx = trainer->ctx;
    const double weight = trainer_own_weight(trainer);
    struct release release = {batch, .scale = clamp_tensor_item(trainer->scaler->scale) * weight,
                              .floor = trainer->scaler->rules.floor * weight};
    struct pins pins = {host_alloc(ctx, all.count, sizeof *pins.sites)};
    release.fp32 = rerun_batch(
        batch, (struct rerun_opts){1, .in_fp32 = true, .probed = true, .sampled = true});
    for (size_t i = 0; i < all.count && pins.sites; i++)
        if (must_stay(&release, all.sites[i]))
            pins.sites[pins.count++] = all.sites[i];
    const struct pins staying = pins;
    for (size_t i = 0; i < all.count && pins.sites; i++) {
        if (!must_stay(&release, all.sites[i])) {
            pins.sites[pins.count++] = all.sites[i];
            lower_scale_to_fit(&release, all.sites[i]);
        }
    }
    if (pins.count > staying.count && is_sound(&release, staying))
        pins = staying;
    else if (pins.count > staying.count + 1)
        pins_minimize(&(struct pin_search){ctx, is_sound, &release, MAX_TRIES}, &pins,
                      staying.count);
    rerun_free(&release.fp32);
    return pins;
}

/* Sets votes[i] to 1 if this rank needs all.sites[i]. */
static void vote(const clamp_trainer *trainer, const struct batch *batch, struct pins all,
                 float *votes)
{
    clamp_context *ctx = trainer->ctx;
    struct rules *rules = &autograd_state(ctx)->rules, in_force = *rules;
    *rules = rules_copy(ctx, &in_force);
    for (size_t i = 0; i < all.count; i++)
        rules_set(ctx, rules, (struct rule){all.sites[i], true});
    pool_change_pass(ctx);
    struct pins needed = needed_pins(trainer, batch, all);
    pool_change_pass(ctx);
    rules_replace(rules, &in_force);

    struct rules set = {0};
    for (size_t i = 0; i < needed.count; i++)
        rules_set(ctx, &set, (struct rule){needed.sites[i], true, CLAMP_RULE_FLOAT});
    for (size_t i = 0; i < all.count; i++)
        votes[i] = rules_get(&set, all.sites[i], true).rule == CLAMP_RULE_FLOAT ? 1.0f : 0.0f;
    rules_free(&set);
    free(needed.sites);
}

static void release_unvoted(clamp_trainer *trainer, struct pins all, const float *votes)
{
    clamp_context *ctx = trainer->ctx;
    struct listing released = {0};
    for (size_t i = 0; i < all.count; i++)
        if (votes[i] == 0 &&
            rules_set(ctx, &autograd_state(ctx)->rules, (struct rule){all.sites[i], true}))
            listing_add(&released, "%.200s", name_string(ctx, all.sites[i]));
    if (released.count == 0)
        return;
    trainer->history.releases++;
    log_message(ctx, CLAMP_LOG_INFO, "step %lld: released the pins that are no longer needed: %s",
                (long long)trainer->stats.steps + 1, listing_finish(&released));
}

void release_spare_pins(clamp_trainer *trainer, const struct batch *batch)
{
    if (!release_is_due(trainer))
        return;
    clamp_context *ctx = trainer->ctx;
    clamp_ranks *ranks = trainer->opts.ranks;
    struct pins all = healed_pins(ctx, &autograd_state(ctx)->rules);
    float *votes = all.count > 0 ? host_alloc(ctx, all.count, sizeof *votes) : NULL;
    if (votes && trainer_own_weight(trainer) > 0)
        vote(trainer, batch, all, votes);
    if (votes && ranks_barrier(ranks)) {
        if (ranks)
            ranks_sum(ranks, votes, all.count, CLAMP_F32);
        release_unvoted(trainer, all, votes);
    }
    free(votes);
    free(all.sites);
}

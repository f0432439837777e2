/* A diagnosis as a struct and as JSON, and its way to the log. */
#include "core/json.h"
#include "diagnose/explain.h"

#include <math.h>
#include <stdlib.h>

const char *clamp_cause_name(clamp_cause cause)
{
    static const char *const names[] = {
        "unknown",           "scale_too_high",     "forward_overflow", "underflow",
        "backward_overflow", "bad_input",          "fails_in_fp32",    "bad_parameter",
        "rounding",          "gradient_underflow", "diverged",
    };
    return (size_t)cause < COUNT_OF(names) ? names[cause] : NULL;
}

static const clamp_operand *describe(const clamp_context *ctx, const struct operand *operand,
                                     struct described_operand *to)
{
    const struct summary *values = &operand->values;
    to->shape = operand->shape;
    to->public = (clamp_operand){
        .role = operand->role,
        .name = name_string(ctx, operand->name),
        .shape = {to->shape.rank, to->shape.dims},
        .min = values->min,
        .max = values->max,
        .zeros = values->zeros,
        .nans = values->nans,
        .infinities = values->plus_infinities + values->minus_infinities,
        .first_bad = values->first_bad,
        .dtype = operand->dtype,
    };
    return &to->public;
}

static json_t *operand_json(const clamp_operand *operand)
{
    if (!operand)
        return json_null();
    json_t *shape = json_array();
    for (int64_t axis = 0; axis < operand->shape.count; axis++)
        json_array_append_new(shape, json_integer(operand->shape.values[axis]));
    return json_pack("{ss so ss so so so sI sI sI sI}", "role", operand->role, "name",
                     json_of_text(operand->name), "dtype", clamp_dtype_name(operand->dtype),
                     "shape", shape, "min", json_of_figure(operand->min), "max",
                     json_of_figure(operand->max), "zeros", (json_int_t)operand->zeros, "nans",
                     (json_int_t)operand->nans, "infinities", (json_int_t)operand->infinities,
                     "first_bad", (json_int_t)operand->first_bad);
}

static json_t *diagnosis_json(const clamp_diagnosis *diagnosis)
{
    static const char *const actions[] = {"none",    "lowered_scale", "pinned",
                                          "skipped", "stopped",       "raised_scale"};
    json_t *operands = json_array(), *pins = json_array();
    for (int i = 0; i < diagnosis->operand_count; i++)
        json_array_append_new(operands, operand_json(diagnosis->operands[i]));
    for (int64_t i = 0; i < diagnosis->pin_count; i++)
        json_array_append_new(pins, json_of_text(diagnosis->pins[i]));
    return json_pack("{sI sI ss ss so ss ss so so so so so so so so so so so so so}", "step",
                     (json_int_t)diagnosis->step, "rank", (json_int_t)diagnosis->rank, "cause",
                     clamp_cause_name(diagnosis->cause), "action", actions[diagnosis->action],
                     "site", json_of_text(diagnosis->site), "op", diagnosis->op, "pass",
                     diagnosis->backward ? "backward" : "forward", "operands", operands, "culprit",
                     operand_json(diagnosis->culprit), "origin", json_of_text(diagnosis->origin),
                     "pins", pins, "largest_in_fp32", json_of_figure(diagnosis->largest_in_fp32),
                     "scale", json_of_figure(diagnosis->scale), "next_scale",
                     json_of_figure(diagnosis->next_scale), "relative_error",
                     json_of_figure(diagnosis->relative_error), "lr", json_of_figure(diagnosis->lr),
                     "loss", json_of_figure(diagnosis->loss), "loss_before",
                     json_of_figure(diagnosis->loss_before), "source",
                     json_of_text(diagnosis->source), "message", json_of_text(diagnosis->message));
}

static void destroy_diagnosis(void *self)
{
    struct diagnosis *diagnosis = self;
    free(diagnosis->operands);
    free(diagnosis->operand_list);
    free(diagnosis->pins);
    free(diagnosis->json);
    free(diagnosis);
}

static double unless_zero(double value)
{
    return value == 0 ? NAN : value;
}

struct diagnosis *diagnosis_new_empty(clamp_context *ctx)
{
    return clamp_ok(ctx) ? object_new(ctx, sizeof(struct diagnosis), destroy_diagnosis) : NULL;
}

bool diagnosis_make_room(clamp_context *ctx, struct diagnosis *diagnosis, int operands, size_t pins)
{
    diagnosis->operands = host_alloc(ctx, (size_t)operands + 1, sizeof *diagnosis->operands);
    diagnosis->operand_list = host_alloc(ctx, (size_t)operands, sizeof(const clamp_operand *));
    diagnosis->pins = host_alloc(ctx, pins, sizeof(const char *));
    return clamp_ok(ctx);
}

static void fill_in(clamp_context *ctx, struct diagnosis *diagnosis,
                    const struct incident *incident)
{
    const struct finding *finding = &incident->finding;
    const struct record *record = finding->record;
    int count = record ? record->operand_count + finding->backward : 0;
    if (!diagnosis_make_room(ctx, diagnosis, count, incident->pins.count))
        return;
    for (int i = 0; i < count; i++)
        diagnosis->operand_list[i] =
            describe(ctx, i < record->operand_count ? &record->operands[i] : &record->grad,
                     &diagnosis->operands[i]);
    for (size_t i = 0; i < incident->pins.count; i++)
        diagnosis->pins[i] = name_string(ctx, incident->pins.sites[i]);

    incident_describe(ctx, incident, &diagnosis->message);
    const bool diverged = incident->explosion.loss_before > 0;
    const bool rounds = finding->cause == CLAMP_CAUSE_ROUNDING && incident->pins.count > 0;
    diagnosis->public = (clamp_diagnosis){
        .message = diagnosis->message.chars,
        .step = incident->step,
        .cause = diverged ? CLAMP_CAUSE_DIVERGED : finding->cause,
        .action = incident->action,
        .site = record ? name_string(ctx, record->site) : "",
        .op = record ? record->op->name : "",
        .backward = finding->backward || finding->cause == CLAMP_CAUSE_SCALE_TOO_HIGH,
        .operand_count = count,
        .operands = diagnosis->operand_list,
        .culprit = record ? describe(ctx, finding->culprit, &diagnosis->operands[count]) : NULL,
        .origin = rounds            ? diagnosis->pins[0]
                  : finding->origin ? name_string(ctx, finding->origin->site)
                                    : "",
        .pins = diagnosis->pins,
        .pin_count = (int64_t)incident->pins.count,
        .largest_in_fp32 = unless_zero(finding->too_large),
        .scale = unless_zero(incident->scale),
        .next_scale = unless_zero(incident->next_scale),
        .rank = incident->names_rank ? incident->rank : -1,
        .relative_error = unless_zero(finding->relative_error),
        .lr = diverged ? incident->explosion.lr : NAN,
        .loss = diverged ? incident->explosion.loss : NAN,
        .source = site_source(ctx, record ? record->site : 0),
        .loss_before = unless_zero(incident->explosion.loss_before),
    };
    diagnosis->public.json = diagnosis->json =
        json_to_line(ctx, diagnosis_json(&diagnosis->public));
}

struct diagnosis *diagnosis_new(clamp_context *ctx, const struct incident *incident)
{
    struct diagnosis *diagnosis = diagnosis_new_empty(ctx);
    if (diagnosis)
        fill_in(ctx, diagnosis, incident);
    if (clamp_ok(ctx))
        return diagnosis;
    object_unref(diagnosis);
    return NULL;
}

/* By the name id of "cause site". */
struct repeats {
    int64_t *counts;
    size_t capacity;
};

static void destroy_repeats(void *state)
{
    free(((struct repeats *)state)->counts);
}

static void log_repeats(clamp_context *ctx, const clamp_diagnosis *facts, int64_t count)
{
    struct text text = {0};
    if (facts->step > 0)
        text_add(&text, "step %lld: ", (long long)facts->step);
    text_add(&text, "the same fault");
    if (*facts->site)
        text_add(&text, " at %.200s", facts->site);
    if (facts->rank >= 0)
        text_add(&text, ", this time on rank %lld", (long long)facts->rank);
    if (facts->cause != CLAMP_CAUSE_UNKNOWN)
        text_add(&text, " (%s)", clamp_cause_name(facts->cause));
    log_message(ctx, CLAMP_LOG_WARNING, "%s has now %s %lld %s. The next notice is at %lld.",
                text.chars, facts->action == CLAMP_ACTION_SKIPPED ? "cost" : "happened",
                (long long)count, facts->action == CLAMP_ACTION_SKIPPED ? "batches" : "times",
                10 * (long long)count);
}

void diagnosis_log(clamp_context *ctx, const struct diagnosis *diagnosis)
{
    const clamp_diagnosis *facts = &diagnosis->public;
    struct repeats *repeats = context_part(ctx, PART_REPEATS, sizeof *repeats, destroy_repeats);
    const bool diverged = facts->cause == CLAMP_CAUSE_DIVERGED;
    int key =
        name_intern_joined(ctx, clamp_cause_name(facts->cause), " ", diverged ? "" : facts->site);
    if (!repeats || !RESERVE(ctx, repeats->counts, repeats->capacity, (size_t)key + 1))
        return;

    /* A lower scale is never news, and new pins are even at a known site. */
    int64_t count = facts->action == CLAMP_ACTION_LOWERED_SCALE         ? 0
                    : facts->action == CLAMP_ACTION_PINNED && !diverged ? 1
                                                                        : ++repeats->counts[key];
    log_message(ctx, count == 1 ? CLAMP_LOG_WARNING : CLAMP_LOG_VERBOSE, "%s", facts->message);
    if (count > 1 && log_count_is_due(count))
        log_repeats(ctx, facts, count);
}

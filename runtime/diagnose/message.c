/* What happened, where, why, what was done, and what to change. */
#include "diagnose/explain.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIGURE_SIZE = 32, MAX_OPERANDS_SHOWN = 4 };

/* An input this large has probably not been normalised. */
static const double LARGE_INPUT = 100;

struct story {
    const clamp_context *ctx;
    const struct incident *incident;
    const struct finding *finding;
    struct text *text;
};

#define TELL(story, ...) text_add((story)->text, __VA_ARGS__)

/* Such as 0.25, 300 or 1.3e5. Valid to the end of the enclosing block. */
#define FIGURE(value) figure(value, (char[FIGURE_SIZE]){0})
static const char *figure(double value, char *buffer)
{
    bool plain = value == 0 || !isfinite(value) || (fabs(value) >= 0.01 && fabs(value) < 999);
    snprintf(buffer, FIGURE_SIZE, plain ? "%.3g" : "%.1e", value);
    char *exponent = plain ? NULL : strchr(buffer, 'e');
    if (exponent)
        snprintf(exponent, 8, "e%d", (int)strtol(exponent + 1, NULL, 10) % 1000);
    return buffer;
}

static const char *site_of(const struct story *story, const struct record *record)
{
    return name_string(story->ctx, record->site);
}

static const char *limit_of(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? "65504" : "3.4e38";
}

static const char *kind_of_trouble(const struct summary *values)
{
    return values->nans > 0 ? "NaN" : values->plus_infinities > 0 ? "infinity" : "-infinity";
}

/* Such as "NaN in 3 of 40 places, first at [2, 7]". */
static void tell_trouble(const struct story *story, const struct operand *operand)
{
    const struct summary *values = &operand->values;
    TELL(story, "%s", kind_of_trouble(values));
    if (operand->shape.rank == 0)
        return;
    struct shape place = operand->shape;
    int64_t index = values->first_bad;
    for (int axis = place.rank - 1; axis >= 0 && index >= 0; axis--) {
        place.dims[axis] = index % operand->shape.dims[axis];
        index /= operand->shape.dims[axis];
    }
    if (non_finite_in(values) > 1)
        TELL(story, " in %lld of %lld places, first", (long long)non_finite_in(values),
             (long long)values->count);
    TELL(story, " at %s", SHAPE_TEXT(place));
}

static void tell_range(const struct story *story, const struct operand *operand)
{
    TELL(story, "%s %s %s", operand->role, clamp_dtype_name(operand->dtype),
         SHAPE_TEXT(operand->shape));
    if (operand->values.min == operand->values.max)
        TELL(story, " all %s", FIGURE(operand->values.min));
    else if (!isnan(operand->values.min))
        TELL(story, " from %s to %s", FIGURE(operand->values.min), FIGURE(operand->values.max));
}

/* Such as "div#0 gave NaN at [3] in the forward pass (a fp32 [4] from 0 to 1; b ...)". */
static void tell_fault(const struct story *story)
{
    const struct finding *finding = story->finding;
    const struct record *record = finding->record;
    TELL(story, "%s gave ", site_of(story, record));
    tell_trouble(story, finding->culprit);
    if (finding->backward)
        TELL(story, " in the backward pass, in the gradient of its %s (", finding->culprit->role);
    else
        TELL(story, " in the forward pass (");
    int shown = (int)min64(record->operand_count, MAX_OPERANDS_SHOWN);
    for (int i = 0; i < shown + finding->backward; i++) {
        TELL(story, "%s", i ? "; " : "");
        tell_range(story, i < shown ? &record->operands[i] : &record->grad);
    }
    TELL(story, ").");
}

static bool is_op(const struct record *record, const char *name)
{
    return strcmp(record->op->name, name) == 0;
}

/* Ops whose exact result is not zero for inputs that are not. */
static bool can_only_underflow(const struct record *record)
{
    static const char *const ops[] = {"exp", "mul", "div", "pow", "sigmoid", "softmax", "softplus"};
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (is_op(record, ops[i]))
            return true;
    return false;
}

static void tell_zeros(const struct story *story)
{
    const struct finding *finding = story->finding;
    const struct record *origin = finding->origin;
    if (!finding->zeros)
        return;
    if (!is_op(finding->record, "div"))
        TELL(story, " Its %s holds zeros", finding->zeros->role);
    else if (!finding->backward && finding->culprit->values.nans > 0)
        TELL(story, " That is a division 0/0");
    else
        TELL(story, " That is a division by zero");

    if (!origin) {
        TELL(story, ", straight from the data or a parameter.");
    } else if (finding->origin_twin) {
        TELL(story, ". %s lost %lld small values that fp32 keeps.", site_of(story, origin),
             (long long)(origin->out.values.zeros - finding->origin_twin->out.values.zeros));
    } else {
        TELL(story, ". The zeros begin at %s", site_of(story, origin));
        if (can_only_underflow(origin) && origin->operands[0].values.zeros == 0) {
            TELL(story, ", which underflowed (");
            tell_range(story, &origin->operands[0]);
            TELL(story, ")");
        }
        TELL(story, ".");
    }
}

static void tell_outsider(const struct story *story)
{
    const struct operand *bad = story->finding->culprit;
    const char *site = site_of(story, story->finding->record);
    if (bad->name)
        TELL(story, "the %s \"%s\"", bad->is_parameter ? "parameter" : "input",
             name_string(story->ctx, bad->name));
    else
        TELL(story, "a tensor with no name, the %s of %s,", bad->role, site);
    TELL(story, " holds ");
    tell_trouble(story, bad);
    TELL(story, " (%s %s", clamp_dtype_name(bad->dtype), SHAPE_TEXT(bad->shape));
    TELL(story, "%s%s).", bad->name ? ", read by " : "", bad->name ? site : "");
}

static const struct operand *largest_operand(const struct record *record)
{
    const struct operand *largest = NULL;
    for (int i = 0; i < record->operand_count; i++)
        if (!largest || largest_in(&record->operands[i].values) > largest_in(&largest->values))
            largest = &record->operands[i];
    return largest;
}

static void tell_forward_overflow(const struct story *story)
{
    const struct record *record = story->finding->record, *twin = story->finding->twin;
    if (outgrows_its_type(record, twin)) {
        double largest = largest_in(&twin->out.values);
        if (largest < dtype_overflow_limit(record->dtype))
            largest = largest_in(&largest_operand(twin)->values);
        TELL(story, "%s overflowed %s in the forward pass (largest value %s, limit %s).",
             site_of(story, record), clamp_dtype_name(record->dtype), FIGURE(largest),
             limit_of(record->dtype));
    } else {
        tell_fault(story);
        TELL(story, " In fp32 it is finite.");
    }
    TELL(story, " No loss scale can cure this.");
}

static void tell_what_happened(const struct story *story)
{
    const struct finding *finding = story->finding;
    switch (finding->cause) {
    case CLAMP_CAUSE_SCALE_TOO_HIGH:
        TELL(story, "the gradients overflowed at a loss scale of %.8g, which is routine.",
             story->incident->scale);
        break;
    case CLAMP_CAUSE_FORWARD_OVERFLOW:
        tell_forward_overflow(story);
        break;
    case CLAMP_CAUSE_BACKWARD_OVERFLOW:
        tell_fault(story);
        TELL(story,
             " That gradient is too large for %s even at the lowest loss scale (%.8g); in fp32 "
             "it is finite.",
             clamp_dtype_name(finding->culprit->dtype), story->incident->scale);
        break;
    case CLAMP_CAUSE_BAD_INPUT:
    case CLAMP_CAUSE_BAD_PARAMETER:
        tell_outsider(story);
        break;
    case CLAMP_CAUSE_UNDERFLOW:
    case CLAMP_CAUSE_FAILS_IN_FP32:
    case CLAMP_CAUSE_UNKNOWN:
        if (finding->record)
            tell_fault(story);
        else
            TELL(story, "the step was not finite, but no op fails when the batch is run again.");
        tell_zeros(story);
        if (finding->cause == CLAMP_CAUSE_FAILS_IN_FP32)
            TELL(story, " It fails in fp32 too, so precision is not the cause.");
        break;
    }
}

static void tell_what_was_done(const struct story *story)
{
    const struct incident *incident = story->incident;
    const struct pins *pins = &incident->pins;
    if (incident->action == CLAMP_ACTION_LOWERED_SCALE)
        TELL(story, " Lowered it to %.8g and replayed the batch.", incident->lowered_scale);
    if (incident->action == CLAMP_ACTION_SKIPPED)
        TELL(story, " Skipped the batch; the weights and the loss scale are unchanged.");
    if (incident->action != CLAMP_ACTION_PINNED)
        return;
    bool is_the_fault = pins->sites[0] == story->finding->record->site;
    TELL(story, " Pinned %s", is_the_fault ? "it" : name_string(story->ctx, pins->sites[0]));
    if (pins->count > 1)
        TELL(story, " and %zu later site%s", pins->count - 1, pins->count > 2 ? "s" : "");
    TELL(story, " to fp32 and replayed the batch.");
}

static void tell_what_to_change(const struct story *story)
{
    const struct finding *finding = story->finding;
    const struct operand *largest = finding->record ? largest_operand(finding->record) : NULL;
    if (finding->cause == CLAMP_CAUSE_BAD_INPUT)
        TELL(story, " Look at the data, and at how it is prepared.");
    else if (finding->cause == CLAMP_CAUSE_BAD_PARAMETER)
        TELL(story, " No step writes such a value from a bad gradient: look at how it was "
                    "initialised or loaded, and at the learning rate.");
    else if (finding->cause == CLAMP_CAUSE_UNDERFLOW)
        TELL(story, " An epsilon before %s, or bf16, would also avoid it.",
             site_of(story, finding->record));
    else if (finding->zeros)
        TELL(story,
             " Keep that %s away from zero: add an epsilon, or rescale what it is made from.",
             is_op(finding->record, "div") ? "divisor" : "input");
    else if (largest && largest_in(&largest->values) >= LARGE_INPUT && !finding->backward)
        TELL(story, " Its %s reaches %s: consider %s.",
             strlen(largest->role) > 1 ? largest->role : "operand",
             FIGURE(largest_in(&largest->values)),
             largest->is_parameter ? "weight decay or a lower learning rate" : "normalising");
    else if (finding->cause == CLAMP_CAUSE_FORWARD_OVERFLOW ||
             finding->cause == CLAMP_CAUSE_BACKWARD_OVERFLOW)
        TELL(story, " bf16 has the range to run this without pins.");
    else if (finding->record)
        TELL(story, " Check those ranges against what %s can take.", finding->record->op->name);
    else if (finding->cause == CLAMP_CAUSE_UNKNOWN)
        TELL(story, " The loss callback must compute the same thing each time it is called.");
}

void incident_describe(const clamp_context *ctx, const struct incident *incident, struct text *text)
{
    const struct story story = {ctx, incident, &incident->finding, text};
    if (incident->step > 0)
        text_add(text, "step %lld: ", (long long)incident->step);
    tell_what_happened(&story);
    tell_what_was_done(&story);
    tell_what_to_change(&story);
}

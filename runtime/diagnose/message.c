/* What happened, where, why, what was done, and what to change. */
#include "core/c_locale.h"
#include "diagnose/explain.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FIGURE_SIZE = 32, NAME_SIZE = 200, MAX_OPERANDS_SHOWN = 4 };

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
    locale_t previous = c_locale_enter();
    snprintf(buffer, FIGURE_SIZE, plain ? "%.3g" : "%.1e", value == 0 ? 0 : value); /* never -0 */
    c_locale_leave(previous);
    return shorten_exponent(buffer);
}

/* Short and on one line, so that no name can spoil the rest of a message. */
#define NAME(story, id) short_name((story)->ctx, id, (char[NAME_SIZE]){0})
#define SITE(story, record) NAME(story, (record)->site)
static const char *short_name(const clamp_context *ctx, int id, char *buffer)
{
    const char *name = name_string(ctx, id);
    int length = (int)strnlen(name, NAME_SIZE - sizeof "...");
    while (length > 0 && (name[length] & 0xc0) == 0x80) /* within a UTF-8 character */
        length--;
    snprintf(buffer, NAME_SIZE, "%.*s%s", length, name, name[length] ? "..." : "");
    for (char *c = buffer; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = '?';
    return buffer;
}

static const char *limit_of(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? "65504" : "3.4e38";
}

static const char *kind_of_trouble(const struct summary *values)
{
    return values->nans > 0 ? "NaN" : values->plus_infinities > 0 ? "infinity" : "-infinity";
}

/* Such as "its weight" or "operand b". Valid to the end of the enclosing block. */
#define ROLE(operand) role_in_words(operand, (char[FIGURE_SIZE]){0})
static const char *role_in_words(const struct operand *operand, char *buffer)
{
    snprintf(buffer, FIGURE_SIZE, "%s %s", strlen(operand->role) > 1 ? "its" : "operand",
             operand->role);
    return buffer;
}

/* Such as "in 3 of 40 places, first at [2, 7]". Nothing for a scalar. */
static void tell_places(const struct story *story, const struct operand *operand,
                        const char *separator)
{
    const struct summary *values = &operand->values;
    if (operand->shape.rank == 0 || values->first_bad < 0)
        return;
    struct shape place = operand->shape;
    int64_t index = values->first_bad;
    for (int axis = place.rank - 1; axis >= 0; axis--) {
        place.dims[axis] = index % operand->shape.dims[axis];
        index /= operand->shape.dims[axis];
    }
    TELL(story, "%s", separator);
    if (values->count > 1 && non_finite_in(values) == values->count) {
        TELL(story, "in all %lld places", (long long)values->count);
        return;
    }
    if (non_finite_in(values) > 1)
        TELL(story, "in %lld of %lld places, first ", (long long)non_finite_in(values),
             (long long)values->count);
    TELL(story, "at %s", SHAPE_TEXT(place));
}

static void tell_range(const struct story *story, const struct operand *operand)
{
    const struct summary *values = &operand->values;
    TELL(story, "%s: %s", operand->role, clamp_dtype_name(operand->dtype));
    if (operand->shape.rank > 0)
        TELL(story, " %s", SHAPE_TEXT(operand->shape));
    if (values->min == values->max)
        TELL(story, " %s%s", values->count > 1 ? "all " : "", FIGURE(values->min));
    else if (!isnan(values->min))
        TELL(story, " from %s to %s", FIGURE(values->min), FIGURE(values->max));
    if (non_finite_in(values) > 0)
        TELL(story, " except for %s", kind_of_trouble(values));
}

/* Such as " (a: fp32 [4] from 0 to 1; b: 0.07)". */
static void tell_operands(const struct story *story, const struct record *record, bool backward)
{
    const char *separator = " (";
    for (int i = 0; i < record->operand_count && i < MAX_OPERANDS_SHOWN; i++, separator = "; ") {
        TELL(story, "%s", separator);
        tell_range(story, &record->operands[i]);
    }
    for (int i = 0; i < MAX_CONSTANTS; i++)
        if (record->constant_inputs >> i & 1)
            TELL(story, "; constant: %g", record->constants[i]);
    if (backward) {
        TELL(story, "%s", separator);
        tell_range(story, &record->grad);
    }
    TELL(story, ")");
}

/* Such as "div#0 gave NaN in the forward pass, at [3] (a: ...; b: ...)." */
static void tell_fault(const struct story *story)
{
    const struct finding *finding = story->finding;
    TELL(story, "%s gave %s in the ", SITE(story, finding->record),
         kind_of_trouble(&finding->culprit->values));
    if (finding->backward)
        TELL(story, "backward pass, in the gradient of %s", ROLE(finding->culprit));
    else
        TELL(story, "forward pass");
    tell_places(story, finding->culprit, ", ");
    tell_operands(story, finding->record, finding->backward);
    TELL(story, ".");
}

static bool has_no_zeros_in(const struct record *record)
{
    bool none = true;
    for (int i = 0; i < record->operand_count; i++)
        none &= record->operands[i].values.zeros == 0;
    for (int i = 0; i < MAX_CONSTANTS; i++)
        none &= !(record->constant_inputs >> i & 1) || record->constants[i] != 0;
    return none;
}

static bool has_underflowed(const struct record *record)
{
    if (is_never_zero(record))
        return record->operands[0].values.minus_infinities == 0;
    return (is_op(record, "mul") || is_op(record, "div") || is_op(record, "pow")) &&
           has_no_zeros_in(record);
}

static void tell_zeros(const struct story *story)
{
    const struct finding *finding = story->finding;
    const struct record *origin = finding->origin;
    if (!is_op(finding->record, "div"))
        TELL(story, " It cannot take the zeros in %s", ROLE(finding->zeros));
    else if (!finding->backward && finding->culprit->values.nans > 0)
        TELL(story, " That is a division 0/0");
    else
        TELL(story, " That is a division by zero");

    if (!origin) {
        TELL(story, ". The zeros come straight from the data or a parameter.");
    } else if (finding->origin_twin) {
        TELL(story,
             ". %s underflowed %s: it rounded to zero %lld of its %lld values, which fp32 keeps.",
             SITE(story, origin), clamp_dtype_name(origin->dtype),
             (long long)(origin->out.values.zeros - finding->origin_twin->out.values.zeros),
             (long long)origin->out.values.count);
    } else {
        TELL(story, ". The zeros begin at %s", SITE(story, origin));
        if (has_underflowed(origin)) {
            TELL(story, ", which underflowed");
            tell_operands(story, origin, false);
        }
        TELL(story, ".");
    }
}

static void tell_fault_and_why(const struct story *story)
{
    tell_fault(story);
    if (story->finding->zeros)
        tell_zeros(story);
    else if (story->finding->negatives)
        TELL(story, " It cannot take the negative values in %s.", ROLE(story->finding->negatives));
}

static void tell_outsider(const struct story *story)
{
    const struct operand *bad = story->finding->culprit;
    if (bad->name)
        TELL(story, "the %s \"%s\"", bad->is_parameter ? "parameter" : "input",
             NAME(story, bad->name));
    else
        TELL(story, "an input with no name");
    TELL(story, " (%s %s) holds %s", clamp_dtype_name(bad->dtype), SHAPE_TEXT(bad->shape),
         kind_of_trouble(&bad->values));
    tell_places(story, bad, " ");
    TELL(story, ". %s reads it as %s.", SITE(story, story->finding->record), ROLE(bad));
}

static void tell_forward_overflow(const struct story *story)
{
    const struct finding *finding = story->finding;
    if (finding->too_large > 0) {
        TELL(story, "%s overflowed %s in the forward pass (largest value %s, limit %s).",
             SITE(story, finding->record), clamp_dtype_name(finding->record->dtype),
             FIGURE(finding->too_large), limit_of(finding->record->dtype));
    } else {
        tell_fault_and_why(story);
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
        TELL(story, " It overflows even at the lowest loss scale (%.8g), and in fp32 it is finite.",
             story->incident->lowest_scale);
        break;
    case CLAMP_CAUSE_BAD_INPUT:
    case CLAMP_CAUSE_BAD_PARAMETER:
        tell_outsider(story);
        break;
    case CLAMP_CAUSE_UNDERFLOW:
        tell_fault_and_why(story);
        break;
    case CLAMP_CAUSE_FAILS_IN_FP32:
        tell_fault_and_why(story);
        TELL(story, " It fails with every op in fp32, so precision is not the cause.");
        break;
    case CLAMP_CAUSE_UNKNOWN:
        if (finding->record)
            tell_fault_and_why(story);
        else
            TELL(story, "the step was not finite, but no op fails when the batch is run again.");
        break;
    }
}

static void tell_pins(const struct story *story)
{
    const struct pins *pins = &story->incident->pins;
    bool is_the_fault = pins->sites[0] == story->finding->record->site && !story->finding->zeros;
    TELL(story, " Pinned %s", is_the_fault ? "it" : NAME(story, pins->sites[0]));
    if (pins->count == 2)
        TELL(story, " and %s", NAME(story, pins->sites[1]));
    else if (pins->count > 2)
        TELL(story, " and %zu later sites", pins->count - 1);
    TELL(story, " to fp32 and replayed the batch.");
}

static void tell_what_was_done(const struct story *story)
{
    const struct incident *incident = story->incident;
    if (incident->action == CLAMP_ACTION_PINNED)
        tell_pins(story);
    else if (incident->action == CLAMP_ACTION_LOWERED_SCALE)
        TELL(story, " Lowered it to %.8g and replayed the batch.", incident->next_scale);
    else if (incident->action == CLAMP_ACTION_SKIPPED && incident->next_scale != incident->scale)
        TELL(story, " Lowered it to %.8g, but ran out of replays and skipped the batch.",
             incident->next_scale);
    else if (incident->action == CLAMP_ACTION_SKIPPED)
        TELL(story, " %s the batch; the weights and the loss scale are unchanged.",
             incident->finding.twin ? "Found no pins that cure it, and skipped" : "Skipped");
}

/* NULL if none is large. */
static const struct operand *large_operand(const struct record *record)
{
    const struct operand *largest = NULL;
    for (int i = 0; i < record->operand_count; i++)
        if (largest_in(&record->operands[i].values) >=
            (largest ? largest_in(&largest->values) : LARGE_INPUT))
            largest = &record->operands[i];
    return largest;
}

/* Whether a value is a constant that its producer wrote, as a mask does. */
static bool is_constant_of(const struct record *producer, double value)
{
    for (int i = 0; producer && i < MAX_CONSTANTS; i++)
        if (fabs(producer->constants[i] - value) <= fabs(value) / 256)
            return true;
    return false;
}

static void advise_on_large(const struct story *story, const struct operand *large)
{
    double largest = largest_in(&large->values);
    if (large->is_parameter)
        TELL(story, " The parameter \"%s\" reaches %s: check how it starts, and the learning rate.",
             NAME(story, large->name), FIGURE(largest));
    else if (is_constant_of(large->producer, -largest))
        TELL(story,
             " Its input holds the constant %g from %s: if that is a mask, apply it after this op.",
             -largest, SITE(story, large->producer));
    else
        TELL(story, " Its input reaches %s: consider normalising.", FIGURE(largest));
}

static void advise_on_op(const struct story *story)
{
    const struct finding *finding = story->finding;
    const struct record *record = finding->record;
    const struct operand *large = finding->backward ? NULL : large_operand(record);
    bool in_fp16 = finding->culprit->dtype == CLAMP_F16;
    if (finding->zeros)
        TELL(story,
             " Keep that %s away from zero: add an epsilon, or rescale what it is made from.",
             is_op(record, "div") ? "divisor" : "input");
    else if (finding->negatives)
        TELL(story, " Keep that input above zero, with clamp_clip for example.");
    else if (!finding->twin && in_fp16 && finding->culprit->values.nans == 0)
        TELL(story,
             " fp16 ends at 65504: %s, use bf16, or let a trainer in heal mode pin such sites to "
             "fp32.",
             finding->backward ? "allow a lower loss scale" : "make the inputs smaller");
    else if (large)
        advise_on_large(story, large);
    else if (finding->cause == CLAMP_CAUSE_BACKWARD_OVERFLOW && story->incident->lowest_scale > 1)
        TELL(story, " A loss scale that may fall further would probably need no pins.");
    else if (finding->twin && in_fp16)
        TELL(story, " bf16 has the range to run this without pins.");
    else
        TELL(story, " Check those ranges against what %s can take.", record->op->name);
}

static void tell_what_to_change(const struct story *story)
{
    const struct finding *finding = story->finding;
    if (finding->cause == CLAMP_CAUSE_BAD_INPUT)
        TELL(story, " Look at the data, and at how it is prepared%s.",
             finding->culprit->name ? "" : "; clamp_tensor_set_name puts a name in this message");
    else if (finding->cause == CLAMP_CAUSE_BAD_PARAMETER)
        TELL(story,
             " Training cannot go on from these weights. A bad gradient never reaches them, so "
             "check how they were initialised or loaded, and the learning rate.");
    else if (finding->record)
        advise_on_op(story);
    else if (finding->cause == CLAMP_CAUSE_UNKNOWN)
        TELL(story, " The loss callback must compute the same thing each time it is called.");
    else if (story->incident->action == CLAMP_ACTION_SKIPPED)
        TELL(story, " Raise max_replays, or lower init_scale.");
}

void incident_describe(const clamp_context *ctx, const struct incident *incident, struct text *text)
{
    const struct story story = {ctx, incident, &incident->finding, text};
    if (incident->names_rank)
        text_add(text, "step %lld, rank %d: ", (long long)incident->step, incident->rank);
    else if (incident->step > 0)
        text_add(text, "step %lld: ", (long long)incident->step);
    tell_what_happened(&story);
    tell_what_was_done(&story);
    tell_what_to_change(&story);
}

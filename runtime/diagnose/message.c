/* What happened, where, why, what was done, and what to change. */
#include "core/c_locale.h"
#include "diagnose/explain.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FIGURE_SIZE = 32, NAME_SIZE = 200, MAX_OPERANDS_SHOWN = 4 };

/* The square of this overflows fp32, which explains any failure. */
static const double HUGE_INPUT = 1e19;

/* Pretrained residual streams reach this, and a model that is being designed seldom does. */
static const double HUGE_ACTIVATION = 1e4;

struct message {
    const clamp_context *ctx;
    const struct incident *incident;
    const struct finding *finding;
    struct text *text;
};

#define APPEND(message, ...) text_add((message)->text, __VA_ARGS__)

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
#define NAME(message, id) short_name((message)->ctx, id, (char[NAME_SIZE]){0})
#define SITE(message, record) NAME(message, (record)->site)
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
static void append_places(const struct message *message, const struct operand *operand,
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
    APPEND(message, "%s", separator);
    if (values->count > 1 && non_finite_in(values) == values->count) {
        APPEND(message, "in all %lld places", (long long)values->count);
        return;
    }
    if (non_finite_in(values) > 1)
        APPEND(message, "in %lld of %lld places, first ", (long long)non_finite_in(values),
               (long long)values->count);
    APPEND(message, "at %s", SHAPE_TEXT(place));
}

static void append_range(const struct message *message, const struct operand *operand)
{
    const struct summary *values = &operand->values;
    APPEND(message, "%s: %s", operand->role, clamp_dtype_name(operand->dtype));
    if (operand->shape.rank > 0)
        APPEND(message, " %s", SHAPE_TEXT(operand->shape));
    if (values->min == values->max)
        APPEND(message, " %s%s", values->count > 1 ? "all " : "", FIGURE(values->min));
    else if (!isnan(values->min))
        APPEND(message, " from %s to %s", FIGURE(values->min), FIGURE(values->max));
    if (non_finite_in(values) > 0)
        APPEND(message, " except for %s", kind_of_trouble(values));
}

/* Such as " (a: fp32 [4] from 0 to 1; b: 0.07)". */
static void append_operands(const struct message *message, const struct record *record,
                            bool backward)
{
    const char *separator = " (";
    for (int i = 0; i < record->operand_count && i < MAX_OPERANDS_SHOWN; i++, separator = "; ") {
        APPEND(message, "%s", separator);
        append_range(message, &record->operands[i]);
    }
    for (int i = 0; i < MAX_CONSTANTS; i++)
        if (record->constant_inputs >> i & 1)
            APPEND(message, "; constant: %g", record->constants[i]);
    if (backward) {
        APPEND(message, "%s", separator);
        append_range(message, &record->grad);
    }
    APPEND(message, ")");
}

/* Such as "div#0 gave NaN in the forward pass, at [3] (a: ...; b: ...)." */
static void append_fault(const struct message *message)
{
    const struct finding *finding = message->finding;
    APPEND(message, "%s gave %s in the ", SITE(message, finding->record),
           kind_of_trouble(&finding->culprit->values));
    if (finding->backward)
        APPEND(message, "backward pass, in the gradient of %s", ROLE(finding->culprit));
    else
        APPEND(message, "forward pass");
    append_places(message, finding->culprit, ", ");
    append_operands(message, finding->record, finding->backward);
    APPEND(message, ".");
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
    if (record->op->zeros == ZEROS_FROM_UNDERFLOW)
        return record->operands[0].values.minus_infinities == 0;
    return record->op->zeros == ZEROS_FROM_FACTOR && has_no_zeros_in(record);
}

static void append_zeros(const struct message *message)
{
    const struct finding *finding = message->finding;
    const struct record *origin = finding->origin;
    if (finding->zeros->domain != DOMAIN_DIVISOR)
        APPEND(message, " It cannot take the zeros in %s", ROLE(finding->zeros));
    else if (!finding->backward && finding->culprit->values.nans > 0)
        APPEND(message, " That is a division 0/0");
    else
        APPEND(message, " That is a division by zero");

    if (finding->cause == CLAMP_CAUSE_ROUNDING) {
        APPEND(message, ". The zeros begin at %s.", SITE(message, origin));
    } else if (!origin) {
        APPEND(message, ". The zeros come straight from the data or a parameter.");
    } else if (finding->origin_in_fp32) {
        APPEND(message,
               ". %s underflowed %s: it rounded to zero %lld of its %lld values, which fp32 keeps.",
               SITE(message, origin), clamp_dtype_name(origin->dtype),
               (long long)(origin->out.values.zeros - finding->origin_in_fp32->out.values.zeros),
               (long long)origin->out.values.count);
    } else {
        APPEND(message, ". The zeros begin at %s", SITE(message, origin));
        if (has_underflowed(origin)) {
            APPEND(message, ", which underflowed");
            append_operands(message, origin, false);
        }
        APPEND(message, ".");
    }
}

static void append_fault_and_why(const struct message *message)
{
    append_fault(message);
    if (message->finding->zeros)
        append_zeros(message);
    else if (message->finding->negatives)
        APPEND(message, " It cannot take the negative values in %s.",
               ROLE(message->finding->negatives));
}

static void append_untaken_branch(const struct message *message)
{
    APPEND(message,
           " This is in the branch that %s did not take. Both branches are computed, and a "
           "gradient of 0 times an infinite slope is NaN.",
           SITE(message, message->finding->selector));
}

static void append_rounding(const struct message *message)
{
    const struct finding *finding = message->finding;
    if (!finding->shown_by) {
        append_fault_and_why(message);
        APPEND(message,
               " Nothing overflows, and in fp32 it is finite: the cause is rounding to 16 bits.");
        return;
    }
    APPEND(message, "rounding to %s at %s loses digits that matter: ",
           clamp_dtype_name(finding->record->dtype), SITE(message, finding->record));
    if (finding->shown_by == finding->record)
        APPEND(message, "its result");
    else
        APPEND(message, "the result of %s", SITE(message, finding->shown_by));
    APPEND(message, " is off by %s%% from fp32's", FIGURE(100 * finding->relative_error));
    append_operands(message, finding->shown_by, false);
    APPEND(message, ".");
}

static void append_gradient_underflow(const struct message *message)
{
    const struct finding *finding = message->finding;
    APPEND(message,
           "the gradient of %s underflows fp16 at a loss scale of %.8g (largest value %s before "
           "scaling), so a parameter's gradient is off by %s%% from fp32's.",
           SITE(message, finding->record), message->incident->scale,
           FIGURE(largest_in(&finding->in_fp32->grad.values)),
           FIGURE(100 * finding->relative_error));
}

static void append_external(const struct message *message)
{
    const struct operand *bad = message->finding->culprit;
    if (bad->name)
        APPEND(message, "the %s \"%s\"", bad->is_parameter ? "parameter" : "input",
               NAME(message, bad->name));
    else
        APPEND(message, "an input with no name");
    APPEND(message, " (%s %s) holds %s", clamp_dtype_name(bad->dtype), SHAPE_TEXT(bad->shape),
           kind_of_trouble(&bad->values));
    append_places(message, bad, " ");
    APPEND(message, ". %s reads it as %s.", SITE(message, message->finding->record), ROLE(bad));
}

static void append_forward_overflow(const struct message *message)
{
    const struct finding *finding = message->finding;
    if (finding->too_large > 0) {
        APPEND(message, "%s overflowed %s in the forward pass (largest value %s, limit %s).",
               SITE(message, finding->record), clamp_dtype_name(finding->record->dtype),
               FIGURE(finding->too_large), limit_of(finding->record->dtype));
    } else if (non_finite_in(&finding->culprit->values) == 0) {
        APPEND(message, "%s overflowed 16 bits within its forward pass.",
               SITE(message, finding->record));
    } else {
        append_fault_and_why(message);
        APPEND(message, finding->only_in_16_bits
                            ? " In fp32 the program takes another path, and is finite."
                            : " In fp32 it is finite.");
    }
    if (message->incident->hidden)
        APPEND(message, " A later op hid the infinity, so the step looked healthy.");
    APPEND(message, " No loss scale can cure this.");
}

static void append_what_happened(const struct message *message)
{
    const struct finding *finding = message->finding;
    switch (finding->cause) {
    case CLAMP_CAUSE_SCALE_TOO_HIGH:
        APPEND(message, "the gradients overflowed at a loss scale of %.8g, which is routine.",
               message->incident->scale);
        break;
    case CLAMP_CAUSE_FORWARD_OVERFLOW:
        append_forward_overflow(message);
        break;
    case CLAMP_CAUSE_BACKWARD_OVERFLOW:
        append_fault(message);
        APPEND(message,
               " It overflows even at the lowest loss scale (%.8g), and in fp32 it is finite.",
               message->incident->lowest_scale);
        break;
    case CLAMP_CAUSE_BAD_INPUT:
    case CLAMP_CAUSE_BAD_PARAMETER:
        append_external(message);
        break;
    case CLAMP_CAUSE_UNDERFLOW:
        append_fault_and_why(message);
        break;
    case CLAMP_CAUSE_FAILS_IN_FP32:
        append_fault_and_why(message);
        if (finding->selector)
            append_untaken_branch(message);
        APPEND(message, " It fails with every op in fp32, so precision is not the cause.");
        break;
    case CLAMP_CAUSE_ROUNDING:
        append_rounding(message);
        break;
    case CLAMP_CAUSE_GRADIENT_UNDERFLOW:
        append_gradient_underflow(message);
        break;
    case CLAMP_CAUSE_DIVERGED: /* see append_divergence */
    case CLAMP_CAUSE_UNKNOWN:
        if (finding->record)
            append_fault_and_why(message);
        else
            APPEND(message,
                   "the step was not finite, but no op fails when the batch is run again.");
        break;
    }
}

static void append_pins(const struct message *message)
{
    const struct pins *pins = &message->incident->pins;
    bool is_the_fault = message->finding->record &&
                        pins->sites[0] == message->finding->record->site &&
                        !message->finding->zeros;
    APPEND(message, " Pinned %s", is_the_fault ? "it" : NAME(message, pins->sites[0]));
    if (pins->count == 2)
        APPEND(message, " and %s", NAME(message, pins->sites[1]));
    else if (pins->count > 2)
        APPEND(message, " and %zu later sites", pins->count - 1);
    APPEND(message, " to fp32");
    if (message->finding->cause == CLAMP_CAUSE_GRADIENT_UNDERFLOW &&
        message->incident->next_scale != message->incident->scale)
        APPEND(message, ", set the scale to %.8g,", message->incident->next_scale);
    APPEND(message, " and replayed the batch.");
    if (message->incident->widens_all)
        APPEND(message, " Nothing is left in 16 bits until later batches do without the pins.");
}

static void append_what_was_done(const struct message *message)
{
    const struct incident *incident = message->incident;
    if (incident->action == CLAMP_ACTION_PINNED)
        append_pins(message);
    else if (incident->action == CLAMP_ACTION_LOWERED_SCALE)
        APPEND(message, " Lowered it to %.8g for this step, and replayed the batch.",
               incident->next_scale);
    else if (incident->action == CLAMP_ACTION_RAISED_SCALE)
        APPEND(message, " Raised the scale to %.8g and replayed the batch.", incident->next_scale);
    else if (incident->action == CLAMP_ACTION_NONE && incident->hidden)
        APPEND(message, " No pins cure it, so the batch was used as it is.");
    else if (incident->action == CLAMP_ACTION_SKIPPED && incident->next_scale != incident->scale)
        APPEND(message, " Lowered it to %.8g, but ran out of replays and skipped the batch.",
               incident->next_scale);
    else if (incident->action == CLAMP_ACTION_SKIPPED)
        APPEND(message, " %s the batch; the weights and the loss scale are unchanged.",
               incident->finding.in_fp32 ? "Found no pins that cure it, and skipped" : "Skipped");
}

/* NULL if none is large. */
static const struct operand *large_operand(const struct record *record)
{
    const struct operand *largest = NULL;
    for (int i = 0; i < record->operand_count; i++)
        if (is_large_activation(&record->operands[i]) &&
            (!largest || largest_in(&record->operands[i].values) >= largest_in(&largest->values)))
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

static void advise_on_large(const struct message *message, const struct operand *large)
{
    double largest = largest_in(&large->values);
    if (large->is_parameter)
        APPEND(message,
               " The parameter \"%s\" reaches %s: check how it starts, and the learning rate.",
               NAME(message, large->name), FIGURE(largest));
    else if (is_constant_of(large->producer, -largest))
        APPEND(
            message,
            " Its input holds the constant %g from %s: if that is a mask, apply it after this op.",
            -largest, SITE(message, large->producer));
    else if (large->producer && message->finding->too_large > 0 &&
             (message->finding->record->op->policy == OP_PRODUCT || largest >= HUGE_ACTIVATION))
        APPEND(message,
               " Its input reaches %s: for pretrained weights use bf16, which has the range; for a "
               "model of your own, consider normalising.",
               FIGURE(largest));
    else
        APPEND(message, " Its input reaches %s: consider normalising.", FIGURE(largest));
}

static void advise_on_op(const struct message *message)
{
    const struct finding *finding = message->finding;
    const struct record *record = finding->record;
    const struct operand *large =
        finding->backward ? NULL : large_operand(finding->in_fp32 ? finding->in_fp32 : record);
    const char *advice = finding->in_fp32 || (large && largest_in(&large->values) >= HUGE_INPUT)
                             ? NULL
                         : record->out.values.nans > 0 ? record->op->nan_advice
                                                       : record->op->infinity_advice;
    bool in_fp16 = finding->culprit->dtype == CLAMP_F16;
    if (finding->selector)
        APPEND(message,
               " Give that branch a harmless input where it is not taken, with a second "
               "clamp_where before %s.",
               record->op->name);
    else if (finding->zeros)
        APPEND(message,
               " Keep that %s away from zero: add an epsilon, or rescale what it is made from.",
               finding->zeros->domain == DOMAIN_DIVISOR ? "divisor" : "input");
    else if (finding->negatives)
        APPEND(message, " Keep that input above zero, with clamp_clip for example.");
    else if (!finding->in_fp32 && in_fp16 && finding->culprit->values.nans == 0)
        APPEND(message,
               " fp16 ends at 65504: %s, use bf16, or let a trainer in heal mode pin such sites to "
               "fp32.",
               finding->backward ? "allow a lower loss scale" : "make the inputs smaller");
    else if (advice)
        APPEND(message, " %s", advice);
    else if (large)
        advise_on_large(message, large);
    else if (finding->cause == CLAMP_CAUSE_BACKWARD_OVERFLOW && message->incident->lowest_scale > 1)
        APPEND(message, " A loss scale that may fall further would probably need no pins.");
    else if (finding->in_fp32 && in_fp16)
        APPEND(message, " bf16 has the range to run this without pins.");
    else
        APPEND(message, " Check those ranges against what %s can take.", record->op->name);
}

static void append_what_to_change(const struct message *message)
{
    const struct finding *finding = message->finding;
    if (finding->cause == CLAMP_CAUSE_BAD_INPUT)
        APPEND(message, " Look at the data, and at how it is prepared%s.",
               finding->culprit->name ? "" : "; clamp_tensor_set_name puts a name in this message");
    else if (finding->cause == CLAMP_CAUSE_BAD_PARAMETER)
        APPEND(message,
               " Training cannot go on from these weights. A bad gradient never reaches them, so "
               "check how they were initialised or loaded, and the learning rate.");
    else if (finding->cause == CLAMP_CAUSE_ROUNDING)
        APPEND(message,
               " Keep those values in fp32, or avoid the difference of nearly equal numbers: "
               "subtract a mean before squaring, as clamp_var and clamp_layer_norm do.");
    else if (finding->cause == CLAMP_CAUSE_GRADIENT_UNDERFLOW)
        APPEND(message, " bf16 has the range for these gradients with no scale.");
    else if (finding->record)
        advise_on_op(message);
    else if (finding->cause == CLAMP_CAUSE_UNKNOWN)
        APPEND(message, " The loss callback must compute the same thing each time it is called.");
    else if (message->incident->action == CLAMP_ACTION_SKIPPED)
        APPEND(message, " Raise max_replays, or lower init_scale.");
}

/* Whatever overflowed is only a consequence, so it gets no advice of its own. */
static void append_divergence(const struct message *message)
{
    const struct explosion *explosion = &message->incident->explosion;
    APPEND(message,
           "the run diverged: the loss went from %s to %s after updates at a learning rate of %s. "
           "Precision is not the cause. Lower the learning rate, or add a warm-up or gradient "
           "clipping, and start again from earlier weights.",
           FIGURE(explosion->loss_before), FIGURE(explosion->loss), FIGURE(explosion->lr));
    if (!message->finding->record)
        return;
    APPEND(message, " As a result, %s is not finite.", SITE(message, message->finding->record));
    if (message->incident->action == CLAMP_ACTION_PINNED)
        APPEND(message, " Pins keep the run going as it would in fp32, which cures nothing.");
    else if (message->incident->action == CLAMP_ACTION_SKIPPED)
        APPEND(message, " Skipped the batch.");
}

void incident_describe(const clamp_context *ctx, const struct incident *incident, struct text *text)
{
    const struct message message = {ctx, incident, &incident->finding, text};
    if (incident->names_rank)
        text_add(text, "step %lld, rank %d: ", (long long)incident->step, incident->rank);
    else if (incident->step > 0)
        text_add(text, "step %lld: ", (long long)incident->step);
    if (incident->explosion.loss_before > 0) {
        append_divergence(&message);
        return;
    }
    append_what_happened(&message);
    const struct record *record = incident->finding.record;
    if (record && *site_source(ctx, record->site))
        text_add(text, " The op is at %s.", site_source(ctx, record->site));
    append_what_was_done(&message);
    append_what_to_change(&message);
}

#include "support/diagnoses.h"

static bool has_text(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static void check_json(const clamp_diagnosis *diagnosis)
{
    json_t *json = json_loads(diagnosis->json, JSON_REJECT_DUPLICATES, NULL);
    CHECKF(has_text(json, "cause", clamp_cause_name(diagnosis->cause)) &&
               has_text(json, "site", diagnosis->site) &&
               has_text(json, "origin", diagnosis->origin) &&
               has_text(json, "pass", diagnosis->backward ? "backward" : "forward") &&
               json_array_size(json_object_get(json, "pins")) == (size_t)diagnosis->pin_count &&
               json_array_size(json_object_get(json, "operands")) ==
                   (size_t)diagnosis->operand_count,
           "the JSON does not agree with the struct: %s", diagnosis->json);
    json_decref(json);
}

void hear(void *user, const clamp_diagnosis *diagnosis)
{
    struct heard *heard = user;
    check_json(diagnosis);
    if (getenv("CLAMP_TEST_MESSAGES"))
        printf("\n%s\n", diagnosis->message);
    if (diagnosis->action == CLAMP_ACTION_LOWERED_SCALE) {
        heard->routine++;
        return;
    }
    heard->in_forward += !diagnosis->backward;
    if (heard->count++ > 0)
        return;
    heard->cause = diagnosis->cause;
    heard->action = diagnosis->action;
    heard->backward = diagnosis->backward;
    heard->first_bad = diagnosis->culprit ? diagnosis->culprit->first_bad : -1;
    snprintf(heard->site, sizeof heard->site, "%s", diagnosis->site);
    snprintf(heard->origin, sizeof heard->origin, "%s", diagnosis->origin);
    snprintf(heard->culprit, sizeof heard->culprit, "%s",
             diagnosis->culprit ? diagnosis->culprit->name : "");
    snprintf(heard->message, sizeof heard->message, "%s", diagnosis->message);
}

bool test_heard(const struct heard *heard, clamp_cause cause, const char *site,
                const char *const *parts, const char *file, int line)
{
    return test_check(heard->count > 0 && heard->cause == cause && strcmp(heard->site, site) == 0,
                      file, line, "expected %s at %s, but heard %s: \"%s\"",
                      clamp_cause_name(cause), site, clamp_cause_name(heard->cause),
                      heard->message) &&
           test_has_parts(heard->message, parts, file, line);
}

void take_pins_of(clamp_context *context, char *pins, size_t size)
{
    pins[0] = '\0';
    for (const char *site; clamp_ok(context) && (site = clamp_policy_site_at(context, 0, NULL));) {
        size_t length = strlen(pins);
        snprintf(pins + length, size - length, "%s ", site);
        clamp_policy_set_site(context, site, CLAMP_RULE_DEFAULT);
    }
}

const char *take_pins(void)
{
    static char pins[4096];
    take_pins_of(ctx, pins, sizeof pins);
    return pins;
}

bool is_finite(const clamp_tensor *tensor)
{
    double *values = values_of(tensor);
    bool finite = clamp_ok(clamp_tensor_context(tensor));
    for (int64_t i = 0; i < clamp_tensor_count(tensor); i++)
        finite &= isfinite(values[i]) != 0;
    free(values);
    return finite;
}

bool has_finite_weights(const clamp_model *model)
{
    const clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        if (!is_finite(clamp_master(parameter)))
            return false;
    return true;
}

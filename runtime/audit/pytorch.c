/* For a model that was exported from PyTorch: where its autocast would fail although our rules do
 * not, and all pins as Python. Its rules are imitated, with no fused op that it does not have. */
#include "audit/audit.h"
#include "core/json.h"
#include "core/writer.h"

#include <stdlib.h>
#include <string.h>

/* `modules` is a set, as an object's keys. True if the site's module was not yet in it. */
static bool add_module_of(json_t *modules, const char *site)
{
    const char *slash = strrchr(site, '/');
    size_t length = slash ? (size_t)(slash - site) : 0;
    return !json_object_getn(modules, site, length) &&
           json_object_setn_new_nocheck(modules, site, length, json_true()) == 0;
}

static void add_own_pins(const struct audit *audit, json_t *modules)
{
    const clamp_audit *result = &audit->public;
    const clamp_audit_plan *plan = result->plans[result->precision];
    for (int64_t i = 0; i < plan->pin_count; i++)
        add_module_of(modules, plan->pins[i]);
    const char *pattern;
    clamp_rule rule;
    for (int i = 0; (pattern = clamp_policy_site_at(audit->ctx, i, &rule)); i++)
        for (int64_t k = 0; k < result->site_count && rule == CLAMP_RULE_FLOAT; k++)
            if (name_matches(pattern, result->sites[k]->name))
                add_module_of(modules, result->sites[k]->name);
}

static void report_site(struct audit *audit, const struct record *record, const struct rerun *fp32,
                        enum autocast_of autocast)
{
    const char *site = name_string(audit->ctx, record->site);
    const struct record *in_fp32 = trace_find(&fp32->trace, record->site);
    const double beyond = in_fp32 ? value_beyond_type(record, in_fp32) : 0;
    struct text message = {0};
    text_add(&message, "PyTorch's autocast%s would compute %s in %s, which ",
             autocast == AUTOCAST_OF_TORCH_CPU ? " on a CPU" : "", site,
             clamp_dtype_name(record->dtype));
    if (beyond > 0)
        text_add(&message, "cannot hold its %.3g", beyond);
    else
        text_add(&message, "leads to NaN or infinity");
    text_add(&message, ", unless the code casts to fp32 there: an export does not show that. "
                       "libclamp fuses that op or keeps it in fp32.");
    audit_add_finding(audit, CLAMP_FINDING_NAN_IN_PYTORCH,
                      beyond > 0 ? CLAMP_CAUSE_FORWARD_OVERFLOW : CLAMP_CAUSE_UNKNOWN, site,
                      &message);
}

static void try_autocast(struct audit *audit, const struct reference *reference,
                         enum autocast_of autocast, json_t *modules)
{
    struct batch batch = reference->batch;
    batch.precision = audit->public.precision;
    batch.level = CLAMP_O1;
    batch.autocast_of = autocast;
    struct rerun mixed = rerun_batch(&batch, (struct rerun_opts){1, .probed = true});
    if (clamp_ok(audit->ctx) && !rerun_is_clean(&mixed)) {
        struct rerun fp32 =
            rerun_batch(&batch, (struct rerun_opts){1, .in_fp32 = true, .probed = true});
        struct pins pins = clamp_ok(audit->ctx) && fp32.finite
                               ? pins_for_range(&batch, 1, &mixed, &fp32, NULL)
                               : (struct pins){0};
        for (size_t i = 0; i < pins.count; i++) {
            const struct record *record = trace_find(&mixed.trace, pins.sites[i]);
            if (add_module_of(modules, name_string(audit->ctx, pins.sites[i])) && record)
                report_site(audit, record, &fp32, autocast);
        }
        free(pins.sites);
        rerun_free(&fp32);
    }
    rerun_free(&mixed);
}

/* A JSON string is a Python one too, so a module's name stays text. */
static void put_fix(struct writer *out, json_t *modules)
{
    put(out, "import torch\n"
             "from torch.utils._pytree import tree_map_only\n"
             "\n"
             "def keep_in_fp32(module):\n"
             "    forward = module.forward\n"
             "    def run(*args, **kwargs):\n"
             "        widen = lambda x: x.float() if x.is_floating_point() else x\n"
             "        args, kwargs = tree_map_only(torch.Tensor, widen, (args, kwargs))\n"
             "        with torch.autocast(\"cuda\", enabled=False), torch.autocast(\"cpu\", "
             "enabled=False):\n"
             "            return forward(*args, **kwargs)\n"
             "    module.forward = run\n"
             "\n");
    for (void *at = json_object_iter(modules); at; at = json_object_iter_next(modules, at)) {
        const char *module = json_object_iter_key(at);
        char *list = json_to_line(out->ctx, json_pack("[o]", json_of_text(module)));
        if (list)
            put(out, "keep_in_fp32(model.get_submodule(%.*s))%s\n", (int)strlen(list) - 2, list + 1,
                *module ? ""
                        : "  # All of it: give that op a module of its own, to spare the rest.");
        free(list);
    }
}

void audit_try_pytorch(struct audit *audit, const struct reference *reference)
{
    audit->public.pytorch_fix = "";
    if (!clamp_ok(audit->ctx) || !reference->batch.model->graph || !reference->fp32.finite ||
        audit->public.precision == CLAMP_F32)
        return;
    json_t *modules = json_object();
    add_own_pins(audit, modules);
    try_autocast(audit, reference, AUTOCAST_OF_TORCH_CUDA, modules);
    try_autocast(audit, reference, AUTOCAST_OF_TORCH_CPU, modules);
    if (json_object_size(modules) > 0) {
        struct writer out;
        writer_open(&out, audit->ctx);
        put_fix(&out, modules);
        audit->public.pytorch_fix = audit_own(audit, writer_finish(&out));
    }
    json_decref(modules);
}

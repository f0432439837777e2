/* `clamp devices`. */
#include "devices.h"

#include "child.h"
#include "commands.h"
#include "flags.h"

#include <stdio.h>

static const char *const kinds[] = {"cpu", "gpu", "other"};

/* Choosing a matmul path may compile and test kernels. */
enum { PATHS_SECONDS = 300 };

static json_t *find_paths(clamp_context *ctx)
{
    json_t *matmul = json_object();
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++)
        json_object_set_new(matmul, clamp_dtype_name(dtype),
                            json_string(clamp_matmul_path(ctx, dtype)));
    return json_pack("{ss? so ss?}", "kernels", clamp_kernel_shape(ctx), "matmul", matmul, "tuning",
                     clamp_tuning_get(ctx));
}

static void add_paths(json_t *report, int index)
{
    char device[16];
    snprintf(device, sizeof device, "%d", index);
    const char *words[] = {"devices", "--paths", "--device", device, NULL};
    struct child_result child = run_child(words, PATHS_SECONDS);
    if (child.json)
        json_object_update(report, child.json);
    else
        json_object_set_new(report, "failure", json_text(child.failure));
    json_decref(child.json);
}

json_t *device_report(const clamp_device_info *info, bool chosen)
{
    json_t *report =
        json_pack("{si so ss so so so so si sI sI sI si sb}", "index", info->index, "name",
                  json_text(info->name), "kind", kinds[info->kind], "vendor",
                  json_text(info->vendor), "platform", json_text(info->platform), "version",
                  json_text(info->version), "driver", json_text(info->driver), "compute_units",
                  info->compute_units, "memory_bytes", (json_int_t)info->memory_bytes,
                  "max_allocation_bytes", (json_int_t)info->max_allocation_bytes,
                  "local_memory_bytes", (json_int_t)info->local_memory_bytes, "max_work_group",
                  info->max_work_group, "chosen", chosen);
    if (chosen)
        add_paths(report, info->index);
    return report;
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

void device_print(const json_t *report)
{
    printf("%.0f: %s (%s)%s\n", number_of(report, "index"), text_of(report, "name"),
           text_of(report, "kind"),
           json_is_true(json_object_get(report, "chosen")) ? "  <- chosen" : "");
    printf("   driver   %s %s\n", text_of(report, "platform"), text_of(report, "driver"));
    printf("   version  %s\n", text_of(report, "version"));
    printf("   memory   %.1f GiB, at most %.1f GiB in one buffer, %.0f KiB local\n",
           number_of(report, "memory_bytes") / 0x1p30,
           number_of(report, "max_allocation_bytes") / 0x1p30,
           number_of(report, "local_memory_bytes") / 0x1p10);
    printf("   compute  %.0f units, work-groups of at most %.0f\n",
           number_of(report, "compute_units"), number_of(report, "max_work_group"));

    const json_t *matmul = json_object_get(report, "matmul");
    if (matmul) {
        printf("   kernels  %s-shaped\n", text_of(report, "kernels"));
        printf("   matmul   fp32: %s; fp16: %s; bf16: %s\n", text_of(matmul, "fp32"),
               text_of(matmul, "fp16"), text_of(matmul, "bf16"));
        printf("   tuning   %s\n", text_of(report, "tuning"));
    } else if (*text_of(report, "failure")) {
        printf("   failure  %s\n", text_of(report, "failure"));
    }
}

static json_t *list_devices(const char *wanted, bool json)
{
    clamp_device_list *list = clamp_device_list_new();
    const clamp_device_info *chosen = clamp_device_list_choose(list, wanted), *info;
    json_t *devices = json_array();
    for (int i = 0; (info = clamp_device_list_at(list, i)); i++) {
        json_t *report = device_report(info, info == chosen);
        if (!json)
            device_print(report);
        if (*text_of(report, "failure"))
            note_failure("device %d cannot be used: %s", i, text_of(report, "failure"));
        json_array_append_new(devices, report);
    }
    const char *missing = missing_gpu(list);
    if (missing && !json)
        printf("\n%s\n", missing);
    if (!chosen)
        note_failure("%s", clamp_device_list_message(list));
    clamp_device_list_free(&list);
    return json_pack("{so ss?}", "devices", devices, "missing_gpu", missing);
}

int command_devices(int argc, char **argv)
{
    const char *wanted = NULL;
    bool json = false, paths = false;
    const struct flag flags[] = {
        {"--paths", NULL, "give only the kernel shape and matmul paths, as JSON", .on = &paths},
        DEVICE_FLAG(&wanted),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("devices", flags, argc, argv, &status))
        return status;
    if (!paths)
        return finish(NULL, list_devices(wanted, json), json);
    clamp_context *ctx = open_context(wanted, 0, false);
    return finish(&ctx, find_paths(ctx), true);
}

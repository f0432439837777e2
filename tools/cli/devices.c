#include "commands.h"
#include "flags.h"

#include <stdio.h>

static const char *const kinds[] = {"cpu", "gpu", "other"};

static json_t *describe(const clamp_device_info *info, bool chosen)
{
    return json_pack("{si so ss so so so so si sI sI sI si sb}", "index", info->index, "name",
                     json_text(info->name), "kind", kinds[info->kind], "vendor",
                     json_text(info->vendor), "platform", json_text(info->platform), "version",
                     json_text(info->version), "driver", json_text(info->driver), "compute_units",
                     info->compute_units, "memory_bytes", (json_int_t)info->memory_bytes,
                     "max_allocation_bytes", (json_int_t)info->max_allocation_bytes,
                     "local_memory_bytes", (json_int_t)info->local_memory_bytes, "max_work_group",
                     info->max_work_group, "chosen", chosen);
}

static void print_device(const clamp_device_info *info, bool chosen)
{
    printf("%d: %s (%s)%s\n", info->index, info->name, kinds[info->kind],
           chosen ? "  <- chosen" : "");
    printf("   %s, driver %s\n", info->platform, info->driver);
    printf("   %d compute units, %.1f GiB of memory, at most %.1f GiB in one buffer\n",
           info->compute_units, (double)info->memory_bytes / 0x1p30,
           (double)info->max_allocation_bytes / 0x1p30);
}

int command_devices(int argc, char **argv)
{
    const char *wanted = NULL;
    bool json = false;
    const struct flag flags[] = {DEVICE_FLAG(&wanted), JSON_FLAG(&json), {0}};
    int status;
    if (!parse_flags("devices", flags, argc, argv, &status))
        return status;

    clamp_device_list *list = clamp_device_list_new();
    const clamp_device_info *chosen = clamp_device_list_choose(list, wanted), *info;
    json_t *devices = json_array();
    for (int i = 0; (info = clamp_device_list_get(list, i)); i++) {
        json_array_append_new(devices, describe(info, info == chosen));
        if (!json)
            print_device(info, info == chosen);
    }
    if (!chosen)
        complain("%s", clamp_device_list_message(list));
    clamp_device_list_free(&list);
    return finish(NULL, json_pack("{so}", "devices", devices), json);
}

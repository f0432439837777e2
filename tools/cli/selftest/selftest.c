/* `clamp selftest`: the device's results against the host's. Each row runs in a child process, so
 * that a crash, a hang or a lost context costs only that row. */
#include "selftest.h"

#include "child.h"
#include "commands.h"
#include "devices.h"
#include "flags.h"
#include "timing.h"

#include <stdio.h>
#include <string.h>

static const struct row *row_at(size_t index)
{
    static const struct row *const groups[] = {value_rows, op_rows, layer_rows, step_rows};
    for (size_t group = 0; group < COUNT_OF(groups); group++)
        for (const struct row *row = groups[group]; row->name; row++)
            if (index-- == 0)
                return row;
    return NULL;
}

static int run_here(const char *name, const char *device, bool json)
{
    const struct row *row;
    char names[512] = "";
    for (size_t i = 0; (row = row_at(i)) && strcmp(row->name, name) != 0; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", row->name);
    if (!row)
        return wrong_usage("selftest", "there is no row \"%s\". There is:%s", name, names);

    clamp_context *ctx = open_context(device, 0, false);
    struct tally tally = clamp_ok(ctx) ? check_row(ctx, row) : (struct tally){0};
    if (clamp_sync(ctx) && !*first_failure())
        printf("%s is right in %lld values\n", name, (long long)tally.values);
    return finish(
        &ctx,
        json_pack("{sI so}", "values", (json_int_t)tally.values, "worst", json_figure(tally.worst)),
        json);
}

/* Prints its line of the table. */
static json_t *run_in_child(const char *name, const char *device, double limit)
{
    const char *words[] = {"selftest", "--row", name, "--device", device, "--json", NULL};
    printf("%-15s ", name);
    fflush(stdout);
    double start = seconds_now();
    struct child_result child = run_child(words, limit);
    double seconds = seconds_now() - start;

    json_t *row =
        json_pack("{ss sb sf}", "name", name, "passed", child.json != NULL, "seconds", seconds);
    if (child.json) {
        printf("%-6s %7.1f %9lld %5.0f%%", "ok", seconds,
               (long long)json_integer_value(json_object_get(child.json, "values")),
               100 * json_number_value(json_object_get(child.json, "worst")));
        json_object_update(row, child.json);
    } else {
        printf("%-6s %7.1f  ", "FAILED", seconds);
        print_plainly(child.failure);
        json_object_set_new(row, "failure", json_text(child.failure));
    }
    putchar('\n');
    json_decref(child.json);
    return row;
}

static json_t *run_all(const clamp_device_info *info, double limit)
{
    char device[16];
    snprintf(device, sizeof device, "%d", info->index);
    printf("clamp %s\n", clamp_version());
    json_t *report = device_report(info, true), *rows = json_array();
    device_print(report);
    printf("\n%-15s %-6s %7s %9s %6s\n", "row", "result", "seconds", "values", "worst");

    int failed = 0;
    const struct row *row;
    for (size_t i = 0; (row = row_at(i)); i++) {
        json_array_append_new(rows, run_in_child(row->name, device, limit));
        failed += !json_is_true(json_object_get(json_array_get(rows, i), "passed"));
    }
    int count = (int)json_array_size(rows);
    printf("\n%d of %d rows passed\n", count - failed, count);
    fflush(stdout);
    if (failed)
        note_failure("%d of %d rows failed, so do not train on this device. `clamp selftest --row "
                     "NAME` runs one with all its messages",
                     failed, count);
    return json_pack("{ss so si si so}", "version", clamp_version(), "device", report, "passed",
                     count - failed, "failed", failed, "rows", rows);
}

int command_selftest(int argc, char **argv)
{
    const char *device = NULL, *row = NULL;
    double limit = 600;
    bool json = false;
    const struct flag flags[] = {
        {"--row", "NAME", "run only this row, in this process", .text = &row},
        {"--seconds", "X", "the longest that a row may take (default 600)", .number = &limit},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("selftest", flags, argc, argv, &status))
        return status;
    if (row)
        return run_here(row, device, json);

    clamp_device_list *list = clamp_device_list_new();
    const clamp_device_info *info = clamp_device_list_choose(list, device);
    if (!info)
        note_failure("%s", clamp_device_list_message(list));
    json_t *result = info ? run_all(info, limit) : NULL;
    clamp_device_list_free(&list);
    return finish(NULL, result, json);
}

/* `clamp selftest`: the device's results against the host's. Each row runs in a child process, so
 * that a crash, a hang or a lost context costs only that row. */
#include "selftest.h"

#include "cases/case.h"
#include "child.h"
#include "commands.h"
#include "devices.h"
#include "flags.h"
#include "timing.h"

#include <stdio.h>
#include <string.h>

enum { MAX_ROWS = 64 };

/* Ends with a row that has no name. Neighbouring families may share one. */
static const struct row *all_rows(void)
{
    static struct row rows[MAX_ROWS + 1];
    struct row *next = rows;
    for (const struct row *row = value_rows; row->name; row++)
        *next++ = *row;
    for (const struct case_family *const *family = case_families; *family; family++)
        if ((*family)->selftest && strcmp((*family)->selftest_row, next[-1].name) != 0)
            *next++ = (struct row){(*family)->selftest_row};
    for (const struct row *row = step_rows; row->name; row++)
        *next++ = *row;
    return rows;
}

static void check_one_case(void *ctx, const struct op_case *op_case)
{
    if (!*row_tally.failure)
        check_case(ctx, op_case, CHECK_SELFTEST, &row_tally);
}

static void check_row(clamp_context *ctx, const struct row *row)
{
    if (row->run)
        row->run(ctx);
    for (const struct case_family *const *family = case_families; *family; family++)
        if ((*family)->selftest && strcmp((*family)->selftest_row, row->name) == 0)
            (*family)->selftest((struct visitor){check_one_case, ctx});
    if (*row_tally.failure)
        note_failure("%s", row_tally.failure);
}

static int run_here(const char *name, const char *device, bool json)
{
    const struct row *row = all_rows();
    char names[512] = "";
    for (; row->name && strcmp(row->name, name) != 0; row++)
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", row->name);
    if (!row->name)
        return wrong_usage("selftest", "there is no row \"%s\". There is:%s", name, names);

    clamp_context *ctx = open_context(device, 0, false);
    if (clamp_ok(ctx))
        check_row(ctx, row);
    if (clamp_sync(ctx) && !*first_failure())
        printf("%s is right in %lld values\n", name, (long long)row_tally.values);
    return finish(&ctx,
                  json_pack("{sI so}", "values", (json_int_t)row_tally.values, "worst",
                            json_figure(row_tally.worst)),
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
    for (const struct row *row = all_rows(); row->name; row++) {
        json_t *outcome = run_in_child(row->name, device, limit);
        failed += !json_is_true(json_object_get(outcome, "passed"));
        json_array_append_new(rows, outcome);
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

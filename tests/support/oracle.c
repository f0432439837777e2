#include "support/oracle.h"

#include <stdarg.h>

enum { MAX_ENTRIES = 1024, MAX_NAME = 256, MODE_COUNT = 5 };

/* What fp32 arithmetic may lose, relative to a value and to a typical value beside it. */
static const double ARITHMETIC_ERROR = 2e-6;

static struct {
    char path[4096];
    clamp_weights *weights;
    bool was_read[MAX_ENTRIES];
} fixture;

#define REQUIRE(trial, condition, format, ...)                                                     \
    test_check(condition, (trial)->file, (trial)->line, "%s in %s at O%d: " format, (trial)->name, \
               clamp_dtype_name((trial)->precision), (int)(trial)->level, __VA_ARGS__)

clamp_weights *fixture_open(const char *family)
{
    snprintf(fixture.path, sizeof fixture.path, TESTS_FOLDER "/fixtures/pytorch/%s.safetensors",
             family);
    return clamp_weights_open(ctx, fixture.path);
}

void fixture_run(const char *family, void (*cases)(void))
{
    fixture.weights = fixture_open(family);
    memset(fixture.was_read, 0, sizeof fixture.was_read);
    if (CHECK(fixture.weights && !clamp_weights_at(fixture.weights, MAX_ENTRIES))) {
        cases();
        const clamp_weights_entry *entry;
        for (int i = 0; (entry = clamp_weights_at(fixture.weights, i)); i++)
            CHECKF(fixture.was_read[i], "no case reads %s", entry->name);
    }
    clamp_weights_close(&fixture.weights);
}

clamp_tensor *fixture_tensor(const char *format, ...)
{
    char name[MAX_NAME];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    const clamp_weights_entry *entry;
    for (int i = 0; (entry = clamp_weights_at(fixture.weights, i)); i++) {
        if (strcmp(entry->name, name) == 0) {
            fixture.was_read[i] = true;
            return clamp_weights_tensor(fixture.weights, name);
        }
    }
    return NULL;
}

/* From *index on, the next entry that starts with "NAME/", `kind` and `prefix`. Returns its name
 * from `prefix` on, or NULL. */
static const char *next_entry(const struct trial *trial, const char *kind, const char *prefix,
                              int *index)
{
    char start[MAX_NAME];
    size_t length = (size_t)snprintf(start, sizeof start, "%s/%s%s", trial->name, kind, prefix);
    const clamp_weights_entry *entry;
    while ((entry = clamp_weights_at(fixture.weights, (*index)++)))
        if (strncmp(entry->name, start, length) == 0)
            return entry->name + length - strlen(prefix);
    return NULL;
}

static clamp_tensor *read_input(const struct trial *trial, int i)
{
    clamp_tensor *input = fixture_tensor("%s/in%d", trial->name, i);
    if (input && clamp_tensor_dtype(input) == CLAMP_BF16)
        input = clamp_cast(input, trial->level == CLAMP_O2 ? trial->precision : CLAMP_F32);
    int index = 0;
    const char name[] = {'i', 'n', (char)('0' + i), '\0'};
    if (next_entry(trial, "grad:", name, &index))
        clamp_set_requires_grad(input, true);
    return input;
}

bool trial_next(struct trial *trial)
{
    if (trial->modes_done > 0) {
        REQUIRE(trial, clamp_sync(ctx), "%s", clamp_error_message(ctx));
        clamp_clear_error(ctx);
        clamp_scope_end(ctx, NULL);
        clamp_model_free(&trial->model);
    }
    int mode = trial->modes_done++;
    if (mode == MODE_COUNT)
        return false;
    trial->precision = mode == 0 ? CLAMP_F32 : mode % 2 ? CLAMP_F16 : CLAMP_BF16;
    trial->level = (clamp_level)((mode + 1) / 2);
    trial->model = clamp_model_new(ctx);
    clamp_scope_begin(ctx, NULL);
    for (int i = 0; i < (int)COUNT_OF(trial->in); i++)
        trial->in[i] = read_input(trial, i);
    return true;
}

void trial_load(const struct trial *trial, clamp_model *model, const char *prefix)
{
    char folder[MAX_NAME];
    snprintf(folder, sizeof folder, "%s/", trial->name);
    clamp_model_load(model, fixture.path, CLAMP_LOAD_OPTS(.prefix = folder));
    const char *name;
    for (int index = 0; (name = next_entry(trial, "", prefix, &index));) {
        if (strchr(name, '.') && !strchr(name, ':')) {
            clamp_model_get(model, name);
            fixture_tensor("%s%s", folder, name);
        }
    }
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The error that any element may have, whatever its own size. The median sets fp32's part, so that
 * one huge value does not excuse all the others. */
static double slack(const struct trial *trial, const clamp_tensor *expected)
{
    double *sizes = values_of(expected);
    size_t count = 0;
    for (int64_t i = 0; i < clamp_tensor_count(expected); i++)
        if (isfinite(sizes[i]) && sizes[i] != 0)
            sizes[count++] = fabs(sizes[i]);
    qsort(sizes, count, sizeof *sizes, by_value);
    double median = count ? sizes[count / 2] : 0, largest = count ? sizes[count - 1] : 0;
    free(sizes);
    return ARITHMETIC_ERROR * median + trial->roundings * unit_roundoff(trial->precision) * largest;
}

static bool same_shape(const clamp_tensor *a, const clamp_tensor *b)
{
    clamp_dims shape = clamp_tensor_shape(a), other = clamp_tensor_shape(b);
    for (int64_t axis = 0; axis < shape.count && axis < other.count; axis++)
        if (shape.values[axis] != other.values[axis])
            return false;
    return shape.count == other.count;
}

void trial_compare(const struct trial *trial, const clamp_tensor *actual, const char *entry)
{
    const clamp_tensor *expected = fixture_tensor("%s/%s", trial->name, entry);
    if (!clamp_ok(ctx) || !REQUIRE(trial, expected, "the file has no %s", entry) ||
        !REQUIRE(trial, same_shape(actual, expected), "%s has the wrong shape", entry))
        return;

    /* Only a type that was asked for excuses its rounding, overflow and underflow included. */
    clamp_dtype dtype =
        clamp_tensor_dtype(actual) == trial->precision ? trial->precision : CLAMP_F32;
    double *got = values_of(actual), *want = values_of(expected), shared = slack(trial, expected);
    int64_t i = 0, count = clamp_tensor_count(expected);
    for (; i < count; i++) {
        double allowed = isfinite(want[i]) ? shared + ARITHMETIC_ERROR * fabs(want[i]) : 0;
        if (isnan(want[i]) ? !isnan(got[i])
                           : !(got[i] >= round_to_dtype(want[i] - allowed, dtype) &&
                               got[i] <= round_to_dtype(want[i] + allowed, dtype)))
            break;
    }
    REQUIRE(trial, i == count, "%s[%lld] is %.9g, not %.9g", entry, (long long)i, got[i], want[i]);
    free(got);
    free(want);
}

static void compare_kind(const struct trial *trial, const clamp_tensor *actual, const char *kind,
                         const char *name)
{
    char entry[MAX_NAME];
    snprintf(entry, sizeof entry, "%s%s", kind, name);
    trial_compare(trial, actual, entry);
}

void trial_compare_state(const struct trial *trial, const clamp_model *model, const char *prefix)
{
    const char *name;
    for (int index = 0; (name = next_entry(trial, "after:", prefix, &index));)
        compare_kind(trial, clamp_master(clamp_model_get(model, name)), "after:", name);
}

void trial_begin(struct trial *trial)
{
    if (trial->layer) {
        clamp_model_set_precision(trial->model, trial->precision, trial->level);
        trial_load(trial, trial->model, "layer.");
    }
    clamp_autocast_begin(ctx, trial->precision, trial->level);
}

void trial_end(struct trial *trial, clamp_tensor *out)
{
    clamp_autocast_end(ctx);
    trial_compare(trial, out, "out");
    clamp_tensor *upstream = fixture_tensor("%s/upstream", trial->name), *parameter;
    if (upstream) {
        upstream = clamp_cast(upstream, clamp_tensor_dtype(out));
        clamp_backward_with(out, CLAMP_BACKWARD_OPTS(.grad = upstream));
    }

    const char *name;
    for (int index = 0; (name = next_entry(trial, "grad:", "in", &index));)
        compare_kind(trial, clamp_grad(trial->in[name[2] - '0']), "grad:", name);
    for (int index = 0; (name = next_entry(trial, "after:", "in", &index));)
        compare_kind(trial, trial->in[name[2] - '0'], "after:", name);
    for (int i = 0; (parameter = clamp_model_parameter_at(trial->model, i)); i++)
        compare_kind(trial, clamp_grad(parameter), "grad:", clamp_tensor_name(parameter));
    trial_compare_state(trial, trial->model, "layer.");
}

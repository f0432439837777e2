/* Runs ONNX's own cases of single nodes: `onnx_nodes FOLDER...`, each with model.onnx and
 * test_data_set_0. A case is passed over only if loading it says that it is not supported. */
#include "onnx/file.h"

#include <clamp/clamp.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PORTS = 16 };

static struct value *read_case_file(clamp_context *ctx, const char *folder, const char *role,
                                    int index)
{
    struct text path = {0};
    text_add(&path, "%s/test_data_set_0/%s_%d.pb", folder, role, index);
    struct onnx_file file = {0};
    Onnx__Tensor *stored = NULL;
    if (source_open_plain(&file.source, ctx, "onnx_nodes", path.chars)) {
        size_t size = (size_t)file.source.file_size;
        uint8_t *bytes = host_alloc(ctx, size, 1);
        if (bytes && source_read(&file.source, bytes, size))
            stored = onnx__tensor__unpack(NULL, size, bytes);
        free(bytes);
    }
    struct value *value = stored ? stored_value(&file, stored) : value_placeholder();
    if (stored)
        onnx__tensor__free_unpacked(stored, NULL);
    else
        clamp_fail(ctx, "a file of the case cannot be read");
    onnx_file_close(&file);
    return value;
}

/* With ONNX's own tolerances. */
static void compare(clamp_context *ctx, clamp_tensor *output, struct value *expected)
{
    if (clamp_ok(ctx) && !shape_equal(output->shape, expected->shape))
        fail(ctx, CLAMP_ERROR_PROGRAM, "an output is %s, not %s", SHAPE_TEXT(output->shape),
             SHAPE_TEXT(expected->shape));
    if (clamp_ok(ctx) && dtype_is_float(output->dtype) != onnx_is_float(expected->type))
        clamp_fail(ctx, "an output has another type");
    struct value *actual = value_on_host(value_of_tensor(expected->type, output));
    const double relative = onnx_is_float(expected->type) ? 1e-3 : 0;
    for (struct cursor c = cursor_over(actual, expected); c.left > 0; cursor_next(&c)) {
        double got = host_get_double(actual, c.at[0]), wanted = host_get_double(expected, c.at[1]);
        if (!(got == wanted || (isnan(got) && isnan(wanted)) ||
              fabs(got - wanted) <= 1e-7 + relative * fabs(wanted)))
            fail(ctx, CLAMP_ERROR_PROGRAM, "element %lld is %.9g, not %.9g", (long long)c.at[0],
                 got, wanted);
    }
}

static void run_case(clamp_context *ctx, clamp_model *model, const char *folder)
{
    const clamp_onnx_info *info = clamp_onnx_describe(model);
    clamp_named_tensor inputs[MAX_PORTS];
    clamp_tensor *outputs[MAX_PORTS];
    if (info->input_count > MAX_PORTS || info->output_count > MAX_PORTS) {
        clamp_fail(ctx, "the case has too many inputs or outputs");
        return;
    }
    for (int i = 0; i < info->input_count; i++)
        inputs[i] =
            (clamp_named_tensor){NULL, value_tensor(read_case_file(ctx, folder, "input", i))};
    clamp_onnx_run(model, inputs, info->input_count, outputs);
    for (int i = 0; i < info->output_count; i++)
        compare(ctx, outputs[i], read_case_file(ctx, folder, "output", i));
}

static void ignore_log(void *user, clamp_log_level level, const char *message)
{
    (void)user, (void)level, (void)message;
}

int main(int argc, char **argv)
{
    clamp_context *ctx = clamp_open(CLAMP_OPEN_OPTS(.log = ignore_log));
    int passed = 0, failed = 0, unsupported = 0;
    for (int i = 1; i < argc; i++) {
        struct text path = {0};
        text_add(&path, "%s/model.onnx", argv[i]);
        clamp_scope_begin(ctx, NULL);
        clamp_model *model = clamp_onnx_load(ctx, path.chars, NULL);
        const char *message = clamp_error_message(ctx);
        if (!model && (strstr(message, "not supported") || strstr(message, "does not support"))) {
            unsupported++;
            printf("unsupported: %s\n", message);
        } else {
            if (model)
                run_case(ctx, model, argv[i]);
            ++*(clamp_ok(ctx) ? &passed : &failed);
            if (!clamp_ok(ctx))
                printf("FAILED: %s: %s\n", argv[i], clamp_error_message(ctx));
        }
        clamp_clear_error(ctx);
        clamp_model_free(&model);
        clamp_scope_end(ctx, NULL);
    }
    clamp_close(&ctx);
    printf("%d node cases passed, %d failed, and %d use ops or types that are not supported\n",
           passed, failed, unsupported);
    return failed > 0 || passed == 0;
}

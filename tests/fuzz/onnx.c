/* Any file is refused with a cause, or gives a model whose graph runs or fails with a message. */
#include "fuzz/fuzz.h"

enum { MAX_PORTS = 8, MAX_INPUT_ELEMENTS = 4096, ANY_SIZE = 4 };

static void ignore_log(void *user, clamp_log_level level, const char *message)
{
    (void)user, (void)level, (void)message;
}

static clamp_tensor *ones_for(clamp_context *ctx, const clamp_onnx_value *input)
{
    int64_t sizes[CLAMP_MAX_RANK], rank = max64(input->shape.count, 0);
    double count = 1;
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = input->shape.values[axis] < 0 ? ANY_SIZE : input->shape.values[axis];
        count *= (double)sizes[axis];
    }
    return clamp_full(ctx, input->dtype, (clamp_dims){count > MAX_INPUT_ELEMENTS ? 0 : rank, sizes},
                      1);
}

static void run(clamp_context *ctx, clamp_model *model)
{
    clamp_named_tensor inputs[MAX_PORTS];
    int count = 0;
    for (const clamp_onnx_value *input;
         count < MAX_PORTS && (input = clamp_onnx_input_at(model, count)); count++)
        inputs[count] = (clamp_named_tensor){input->name, ones_for(ctx, input)};
    clamp_onnx_run(model, inputs, count, NULL);
    clamp_sync(ctx);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static clamp_context *ctx;
    ctx = ctx ? ctx : clamp_open(CLAMP_OPEN_OPTS(.log = ignore_log));
    struct text path = fuzz_path("net.onnx");
    fuzz_write(path.chars, data, size);
    clamp_scope_begin(ctx, NULL);
    clamp_model *model = clamp_onnx_load(ctx, path.chars, NULL);
    REQUIRE(!model == !clamp_ok(ctx));
    if (model)
        run(ctx, model);
    REQUIRE(clamp_ok(ctx) || (*clamp_error_message(ctx) && clamp_clear_error(ctx)));
    clamp_model_free(&model);
    clamp_scope_end(ctx, NULL);
    return 0;
}

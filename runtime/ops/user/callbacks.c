/* A user's op from callbacks and kernels. */
#include "autograd/state.h"
#include "core/writer.h"
#include "device/sources.h"
#include "device/user_kernel.h"
#include "ops/user/user.h"
#include "tensor/offload.h"

#include <stdlib.h>
#include <string.h>

struct user_attrs {
    double constants[MAX_CONSTANTS];
    size_t settings_size;
    max_align_t settings[];
};

struct user_call {
    clamp_op_call shown;
    const struct op_call *call;
};

static const clamp_op *op_of(const struct op_call *call)
{
    return (const clamp_op *)call->op;
}

/* A handle of the callback's own, with no node. */
static clamp_tensor *lend(const clamp_tensor *tensor)
{
    return tensor ? tensor_contiguous(tensor_alias(tensor)) : NULL;
}

static void fill_in(clamp_op_call *shown, const struct op_call *call)
{
    const struct user_attrs *attrs = call->attrs;
    *shown = (clamp_op_call){
        .ctx = call->ctx,
        .user = op_of(call)->user,
        .settings = attrs->settings_size ? attrs->settings : NULL,
        .settings_size = attrs->settings_size,
        .dtype = call->dtype,
        .output = lend(call->out),
        .output_grad = lend(call->grad),
    };
    memcpy(shown->constants, attrs->constants, sizeof shown->constants);
    for (int i = 0; i < MAX_SAVED; i++)
        shown->saved[i] = lend(call->saved[i]);
    for (int i = 0; i < call->input_count; i++) {
        shown->inputs[i] = lend(call->in[i]);
        shown->wants_grad[i] = call->grad && grad_wanted(call, i);
    }
}

/* To the tape, the policy and the probes, whatever the callback does is this one op. */
static void run_callback(clamp_op_fn *callback, struct user_call *running)
{
    clamp_context *ctx = running->call->ctx;
    struct pass_frame frame;
    struct pass *pass = pass_push(ctx, &frame);
    pass->observer = NULL;
    pass->unrecorded = pass->in_user_op = true;
    pass->modes.regions[pass->modes.depth] = (struct region){true, CLAMP_F32, CLAMP_O0};
    ctx->scopes.path = running->call->site;
    fill_in(&running->shown, running->call);
    if (clamp_ok(ctx))
        callback(&running->shown);
    pass_pop(ctx, &frame);
}

/* Ends the callback's scope, and moves its results to the op's. One that the program can still
 * reach is copied, or the next call might overwrite it before backward. */
static void take_results(clamp_context *ctx, struct scope_mark mark, clamp_tensor **results,
                         int count)
{
    for (int i = 0; i < count; i++) {
        bool usable = results[i] && tensor_check(ctx, results[i], "a tensor that the callback set");
        results[i] = usable ? object_ref(tensor_alias(results[i])) : NULL;
    }
    scope_unwind(ctx, mark);
    for (int i = 0; i < count; i++) {
        if (results[i] && !scope_own(ctx, results[i]))
            results[i] = NULL;
        if (results[i] && clamp_ok(ctx) && !tensor_is_unshared(results[i]))
            results[i] = tensor_clone(results[i], results[i]->dtype);
    }
}

static void user_forward(struct op_call *call)
{
    struct user_call running = {.call = call};
    struct scope_mark mark = scope_mark(call->ctx);
    run_callback(op_of(call)->forward, &running);
    clamp_tensor *results[1 + MAX_SAVED] = {running.shown.output};
    memcpy(&results[1], running.shown.saved, sizeof running.shown.saved);
    take_results(call->ctx, mark, results, COUNT_OF(results));

    memcpy(call->saved, &results[1], sizeof call->saved);
    if (!results[0])
        op_fail(call, "the forward callback set no output");
    else
        call->out =
            dtype_is_float(results[0]->dtype) ? tensor_as(results[0], call->dtype) : results[0];
}

static void user_backward(struct op_call *call)
{
    struct user_call running = {.call = call};
    struct scope_mark mark = scope_mark(call->ctx);
    run_callback(op_of(call)->backward, &running);
    clamp_tensor **grads = running.shown.grads;
    take_results(call->ctx, mark, grads, call->input_count);

    for (int i = 0; i < call->input_count; i++) {
        const char *name = call->op->inputs[i].name;
        if (!grad_wanted(call, i))
            continue;
        if (!grads[i])
            op_fail(call, "the backward callback set no gradient for %s", name);
        else if (!dtype_is_float(grads[i]->dtype) ||
                 !shape_equal(grads[i]->shape, call->in[i]->shape))
            op_fail(call, "the backward callback gave %s %s as the gradient of %s",
                    clamp_dtype_name(grads[i]->dtype), SHAPE_TEXT(grads[i]->shape), name);
        else
            grad_add(call, i, grads[i]);
    }
}

void clamp_op_fail(clamp_op_call *shown, const char *why)
{
    if (shown)
        op_fail(((struct user_call *)shown)->call, "%s", why ? why : "the call was refused");
}

static struct arg translate(clamp_context *ctx, const clamp_arg *arg)
{
    if (arg->kind == CLAMP_ARG_INT)
        return arg_int(arg->integer);
    if (arg->kind == CLAMP_ARG_FLOAT)
        return arg_float(arg->real);
    if (arg->kind == CLAMP_ARG_BYTES && arg->pointer && arg->integer > 0)
        return (struct arg){.kind = ARG_BYTES, .bytes = arg->pointer, .size = (size_t)arg->integer};
    if (arg->kind != CLAMP_ARG_TENSOR)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_op_launch: an argument is empty, or not from a clamp_arg_ function");
    bool usable = clamp_ok(ctx) && arg->pointer &&
                  tensor_check_contiguous(ctx, arg->pointer, "clamp_op_launch: a tensor");
    return arg_tensor(usable ? tensor_as_given(arg->pointer) : NULL);
}

bool clamp_op_launch(clamp_op_call *shown, const char *kernel, int64_t items, int group_size,
                     const clamp_arg *given, int count)
{
    if (!shown)
        return false;
    const clamp_op *op = op_of(((struct user_call *)shown)->call);
    clamp_context *ctx = op->ctx;
    if (!op->base.prelude.text)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_op_launch: the op has no source");
    if (!kernel || count < 0 || (!given && count > 0))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_op_launch needs a kernel's name and its arguments");

    struct arg *args = host_alloc(ctx, (size_t)count, sizeof *args);
    for (int i = 0; args && i < count; i++)
        args[i] = translate(ctx, &given[i]);
    user_kernel_launch(ctx, (struct kernel_id){NULL, kernel, op->base.prelude, op->base.op.name},
                       items, group_size, args, (size_t)count);
    free(args);
    return clamp_ok(ctx);
}

static clamp_tensor *apply(const clamp_op *op, const clamp_op_args *args)
{
    size_t size = sizeof(struct user_attrs) + args->settings_size;
    struct user_attrs *attrs = host_alloc(op->ctx, 1, size < args->settings_size ? SIZE_MAX : size);
    if (!attrs)
        return tensor_placeholder(op->ctx);
    memcpy(attrs->constants, args->constants, sizeof attrs->constants);
    attrs->settings_size = args->settings_size;
    if (args->settings)
        memcpy(attrs->settings, args->settings, args->settings_size);

    struct op_request request = {&op->base.op, args->inputs, op->input_count, attrs, size};
    memcpy(request.constants, args->constants, sizeof request.constants);
    clamp_tensor *result = dispatch(&request);
    free(attrs);
    return result;
}

static struct input_spec spec_of(clamp_context *ctx, clamp_op_input input)
{
    if (input.flags >= (uint64_t)CLAMP_INPUT_U8 << 1)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_op_new: %.100s has flags that libclamp %s lacks",
             input.name, clamp_version());
    unsigned types =
        (input.flags & CLAMP_INPUT_I32 ? IN_I32 : 0) | (input.flags & CLAMP_INPUT_U8 ? IN_U8 : 0);
    unsigned flags = (types ? types | IN_NO_GRAD : IN_FLOAT) |
                     (input.flags & CLAMP_INPUT_OPTIONAL ? IN_OPTIONAL : 0) |
                     (input.flags & CLAMP_INPUT_NO_GRAD ? IN_NO_GRAD : 0) |
                     (input.flags & CLAMP_INPUT_AS_IS ? IN_AS_IS : 0);
    return (struct input_spec){name_string(ctx, name_intern(ctx, input.name)), flags, ANY_GRAD};
}

static void describe_inputs(clamp_op *op, const clamp_op_opts *opts)
{
    const char *name = op->base.op.name;
    for (int i = 0; i < CLAMP_OP_MAX_INPUTS && opts->inputs[i].name; i++) {
        struct input_spec *spec = &op->base.op.inputs[op->input_count++];
        *spec = spec_of(op->ctx, opts->inputs[i]);
        if (!opts->backward && !(spec->flags & IN_NO_GRAD))
            fail(op->ctx, CLAMP_ERROR_ARGUMENT,
                 "op %s needs a backward callback, or CLAMP_INPUT_NO_GRAD on %.100s", name,
                 spec->name);
    }
    if (!opts->forward || op->input_count == 0)
        fail(op->ctx, CLAMP_ERROR_ARGUMENT, "op %s needs a forward callback and a named input",
             name);
}

static char *whole_source(clamp_context *ctx, const char *source)
{
    char *ours = source_assemble(ctx, "", "lib/user_op.h");
    struct writer out;
    writer_open(&out, ctx);
    put(&out, "%s\n#line 1 \"source\"\n%s\n", ours ? ours : "", source);
    free(ours);
    return writer_finish(&out);
}

clamp_op *clamp_op_new(clamp_context *ctx, const char *name, const clamp_op_opts *given)
{
    clamp_op_opts opts = {CLAMP_OP_DEFAULTS};
    clamp_op op;
    if (!options_read(ctx, "clamp_op_new", &opts, given) ||
        !user_op_draft(ctx, "clamp_op_new", name, opts.kind, &op))
        return NULL;

    describe_inputs(&op, &opts);
    op.base.op.reads_output = true;
    op.base.op.forward = user_forward;
    op.base.op.backward = opts.backward ? user_backward : NULL;
    op.apply = apply;
    op.forward = opts.forward;
    op.backward = opts.backward;
    op.user = opts.user;
    return user_op_finish(&op, NULL, opts.source ? whole_source(ctx, opts.source) : NULL);
}

#include "probe/samples.h"

#include <math.h>
#include <stdlib.h>

enum { RESULT_SAMPLE = 256, WEIGHT_SAMPLE = 16, PARAMETER_SAMPLE = 1024 };

/* An op that runs this often on one path is taken for an unrolled loop. */
enum { LOOP_USES = 16 };

static const double JUMP = 8, FAR_OFF_LOSS = 0.1;

/* A parameter's gradient this far below the largest is rounding noise, as for a bias before a norm.
 */
static const double NOISE = 1e-5;

void samples_free(struct samples *samples)
{
    readback_free(&samples->readback);
    free(samples->results.items);
    free(samples->weights.items);
    free(samples->parameters.items);
    free(samples->gradients);
    *samples = (struct samples){{samples->readback.ctx}};
}

static void add_sample(struct readback *readback, struct sample_list *list, int site,
                       clamp_tensor *tensor, int most)
{
    clamp_context *ctx = readback->ctx;
    if (!RESERVE(ctx, list->items, list->capacity, list->count + 1))
        return;
    int64_t count = tensor ? tensor_count(tensor) : 0, size = min64(count, most);
    int64_t slot = readback_take(readback, size);
    list->items[list->count++] = (struct sample){site, (int)size, count, slot};
    struct scope_mark mark = scope_mark(ctx);
    if (size > 0)
        LAUNCH(ctx, KERNEL("probe/stats.cl", "probe_sample"), grid_items(size),
               arg_tensor(readback_view(readback, slot, size)), arg_int(size),
               arg_tensor(tensor_contiguous(tensor)), arg_int(count));
    scope_unwind(ctx, mark);
}

static bool computes(const struct op_call *call)
{
    return call->op->policy != OP_VIEW && call->op->policy != OP_CONTAINER;
}

void samples_add_result(struct samples *samples, const struct op_call *call)
{
    if (computes(call) && dtype_is_float(call->out->dtype) &&
        !autograd_state(call->ctx)->pass.recomputing)
        add_sample(&samples->readback, &samples->results, call->site, call->out, RESULT_SAMPLE);
}

static bool has_fp16_input(const struct node *node)
{
    for (int i = 0; i < node->call.input_count; i++)
        if (node->inputs[i] && node->inputs[i]->grad_dtype == CLAMP_F16)
            return true;
    return false;
}

void samples_add_gradient(struct samples *samples, const struct node *node)
{
    const struct op_call *call = &node->call;
    if (!computes(call) || node->is_result)
        return;
    for (int i = 0; i < call->input_count && has_fp16_input(node); i++) {
        clamp_tensor *input = call->in[i];
        bool is_factor = !(input_spec(call->op, i)->flags & IN_AS_IS); /* not a bias */
        if (is_factor && input && input->storage && input->storage->is_parameter &&
            tensor_is_contiguous(input))
            add_sample(&samples->readback, &samples->weights, call->site, input, WEIGHT_SAMPLE);
    }
    if (!node->grad || node->grad->dtype != CLAMP_F16 ||
        !RESERVE(call->ctx, samples->gradients, samples->gradient_capacity,
                 samples->gradient_count + 1))
        return;
    samples->gradients[samples->gradient_count++] = (struct gradient_size){
        call->site, tensor_count(node->grad),
        difference_start(&samples->readback, tensor_contiguous(node->grad), 1, NULL)};
}

void samples_add_parameter(struct samples *samples, clamp_tensor *grad)
{
    add_sample(&samples->readback, &samples->parameters, 0, grad, PARAMETER_SAMPLE);
}

static double value_at(const struct samples *samples, const struct sample *sample, int i)
{
    float value = 0;
    if (i < sample->size)
        readback_get(&samples->readback, sample->slot + i, &value, sizeof value);
    return value;
}

struct sampled {
    const struct samples *samples;
    const struct sample *sample;
    double scale;
};

/* Of the reference's sample. Elements that are not finite there, such as a mask's, are left out. */
static struct difference compare(struct sampled a, struct sampled reference)
{
    struct difference sums = {0};
    for (int i = 0; i < reference.sample->size; i++) {
        double x = value_at(a.samples, a.sample, i) / a.scale;
        double y = value_at(reference.samples, reference.sample, i) / reference.scale;
        if (isfinite(y))
            difference_add(
                &sums, (struct difference){.bb = y * y,
                                           .error = isfinite(x) ? (x - y) * (x - y) : INFINITY});
    }
    return sums;
}

static double relative_error(struct difference sums)
{
    return sums.error == 0 ? 0 : sqrt(sums.error / sums.bb);
}

static double result_error(const struct samples *mixed, const struct samples *fp32, size_t i)
{
    return relative_error(compare((struct sampled){mixed, &mixed->results.items[i], 1},
                                  (struct sampled){fp32, &fp32->results.items[i], 1}));
}

static size_t count_common_results(const struct sample_list *a, const struct sample_list *b)
{
    size_t i = 0;
    while (i < a->count && i < b->count && a->items[i].site == b->items[i].site &&
           a->items[i].count == b->items[i].count)
        i++;
    return i;
}

struct site_error first_wrong_result(const struct samples *mixed, const struct samples *fp32,
                                     double limit, struct site_error own)
{
    size_t count = count_common_results(&mixed->results, &fp32->results);
    bool loss_is_off = count > 0 && count == fp32->results.count &&
                       result_error(mixed, fp32, count - 1) > FAR_OFF_LOSS;
    double before = 0;
    for (size_t i = 0; i < count; i++) {
        int site = mixed->results.items[i].site;
        double error = result_error(mixed, fp32, i);
        if (site == own.site ? error > own.error
                             : error > limit && (loss_is_off || error > JUMP * before))
            return (struct site_error){site, error, before};
        before = fmax(before, error);
    }
    return (struct site_error){0};
}

static struct difference parameter_difference(const struct samples *mixed, double scale,
                                              const struct samples *fp32, double fp32_scale,
                                              size_t i)
{
    const struct sample *reference = &fp32->parameters.items[i];
    struct difference sums = compare((struct sampled){mixed, &mixed->parameters.items[i], scale},
                                     (struct sampled){fp32, reference, fp32_scale});
    sums.largest = reference->size > 0 ? sqrt(sums.bb / reference->size) : 0;
    return sums;
}

double worst_gradient_error(const struct samples *mixed, double scale, const struct samples *fp32,
                            double fp32_scale)
{
    size_t count = mixed->parameters.count == fp32->parameters.count ? mixed->parameters.count : 0;
    double largest = 0, worst = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, parameter_difference(mixed, scale, fp32, fp32_scale, i).largest);
    for (size_t i = 0; i < count; i++) {
        struct difference sums = parameter_difference(mixed, scale, fp32, fp32_scale, i);
        if (sums.largest > NOISE * largest)
            worst = fmax(worst, relative_error(sums));
    }
    return worst;
}

double largest_gradient(const struct samples *samples)
{
    double largest = 0;
    for (size_t i = 0; i < samples->gradient_count; i++)
        largest = fmax(largest,
                       difference_finish(&samples->readback, samples->gradients[i].sums).largest);
    return largest;
}

static bool has_zero_weight(const struct samples *samples)
{
    for (size_t i = 0; i < samples->weights.count; i++) {
        const struct sampled weight = {samples, &samples->weights.items[i], 1};
        if (compare(weight, weight).bb == 0)
            return true;
    }
    return false;
}

static double mean_square(const struct samples *samples, const struct gradient_size *gradient)
{
    return gradient->count > 0
               ? difference_finish(&samples->readback, gradient->sums).aa / (double)gradient->count
               : INFINITY;
}

bool has_faint_gradient(const struct samples *samples)
{
    clamp_context *ctx = samples->readback.ctx;
    struct tally {
        int uses;
        bool any_sound, any_faint, any_zero;
    } *by_stem = NULL;
    size_t capacity = 0;
    for (size_t i = 0; i < samples->gradient_count; i++) {
        size_t stem = (size_t)site_stem(ctx, samples->gradients[i].site);
        if (!RESERVE(ctx, by_stem, capacity, stem + 1))
            break;
        double square = mean_square(samples, &samples->gradients[i]);
        bool is_sound = square >= FAINT_GRADIENT * FAINT_GRADIENT;
        by_stem[stem].uses++;
        by_stem[stem].any_sound |= is_sound;
        by_stem[stem].any_faint |= !is_sound && square > 0;
        by_stem[stem].any_zero |= square == 0;
    }
    bool faint = false, zero = false;
    for (size_t stem = 0; stem < capacity; stem++) {
        bool counts = by_stem[stem].uses < LOOP_USES || !by_stem[stem].any_sound;
        faint |= counts && by_stem[stem].any_faint;
        zero |= counts && by_stem[stem].any_zero;
    }
    free(by_stem);
    return faint || (zero && !has_zero_weight(samples));
}

/* A graph on the reference's tape. */
#include "graph.h"

static scalar elements[MAX_ELEMENTS]; /* of the latest vertex, before they are stored */

/* The weights and biases of norms and of linear. */
static bool is_taken_as_it_is(const struct vertex *v, int i)
{
    return v->kind->typing == WIDE_RANGE ? i > 0 : v->kind->typing == PRODUCT && i == 2;
}

clamp_dtype reference_dtype(const struct graph *graph, const struct vertex *v)
{
    enum typing typing = v->kind->typing;
    if (typing == VIEW || typing == CAST)
        return typing == VIEW ? v->in[0]->dtype : (clamp_dtype)v->settings[0];

    clamp_dtype widest = v->in[0]->dtype;
    bool only_scalars = true;
    for (int i = 0; i < v->in_count; i++) {
        if (!is_taken_as_it_is(v, i) && v->in[i]->dtype != widest)
            widest = CLAMP_F32;
        only_scalars &= v->in[i]->values.rank == 0;
    }
    if (!graph->autocast)
        return typing == REDUCTION ? CLAMP_F32 : widest;
    if (graph->level == CLAMP_O1 || (graph->level == CLAMP_O2 && only_scalars))
        return typing == PRODUCT ? graph->precision : typing == WIDEST ? widest : CLAMP_F32;
    return typing == REDUCTION && graph->level == CLAMP_O2 ? CLAMP_F32 : graph->precision;
}

static scalar use(const struct vertex *v, clamp_dtype rounded_to)
{
    scalar first = scalar_next();
    for (int i = 0; i < v->values.count; i++)
        s_operand(v->results + i, round_to_dtype(v->values.data[i], rounded_to), v->grad_dtype);
    return first;
}

void reference_forward(struct vertex *v, struct bounded *expected)
{
    for (int i = 0; i < v->in_count; i++) {
        bool rounds = v->kind->typing == PRODUCT && !is_taken_as_it_is(v, i);
        v->operands[i] = use(v->in[i], rounds ? v->dtype : CLAMP_F32);
    }
    for (int64_t i = 0, at[CLAMP_MAX_RANK] = {0}; i < v->values.count; i++) {
        array_coordinates(&v->values, i, at);
        elements[i] = v->kind ? v->kind->element(v, at) : s_constant(v->values.data[i]);
        expected[i] = scalar_value(elements[i]);
    }
}

void reference_adopt(struct vertex *v, bool ends_recompute)
{
    /* The gradient of a leaf is fp32, and so are those of its views. */
    v->grad_dtype = !v->kind                                     ? CLAMP_F32
                    : v->kind->typing == VIEW && !ends_recompute ? v->in[0]->grad_dtype
                                                                 : v->dtype;
    v->results = scalar_next();
    for (int i = 0; i < v->values.count; i++)
        s_total(elements[i], v->values.data[i], v->grad_dtype);
}

void reference_backward(const struct vertex *root, const double *grads)
{
    scalars_backward(use(root, CLAMP_F32), grads, root->values.count);
}

#include "support/harness.h"

#define D CLAMP_DIMS
#define OPTS CLAMP_CROSS_ENTROPY_OPTS

TEST_CASES(cross_entropy_cases)

LARGE_TEST(the_rounding_errors_of_a_million_equal_terms_do_not_add_up)
{
    const int64_t classes = 1000003;
    clamp_tensor *x = clamp_full(ctx, CLAMP_F32, D(classes), -0.1);
    clamp_tensor_assign(clamp_slice(x, 0, 0, 1, 1), VECTOR(CLAMP_F32, 0));
    clamp_tensor *uniform = clamp_full(ctx, CLAMP_F32, D(classes), 1 / (double)classes);
    CHECK_VALUES(clamp_cross_entropy(x, uniform, NULL), 4e-6, log((double)classes));
}

TEST(a_masked_class_with_no_probability_adds_nothing)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 3, -INFINITY, 3), true);
    clamp_tensor *target = VECTOR(CLAMP_F16, 0.75, 0, 0.25);
    clamp_tensor *loss = clamp_cross_entropy(x, target, NULL);
    clamp_backward(loss);
    CHECK_VALUES(loss, 1e-7, log(2));
    CHECK_VALUES(clamp_grad(x), 1e-7, -0.25, 0, 0.25);
    CHECK_VALUES(clamp_cross_entropy(VECTOR(CLAMP_F16, 3, NAN, 3), target, NULL), 0, NAN);
}

TEST(nll_names_a_label_out_of_range)
{
    clamp_nll_loss(VECTOR(CLAMP_F32, -1, -2), VALUES(CLAMP_U8, CLAMP_SCALAR, 2), NULL);
    CHECK(!clamp_sync(ctx));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nll_loss#", "label 2", "from 0 to 1");
}

TEST(extreme_logits)
{
    clamp_tensor *x = VALUES(CLAMP_F16, D(3, 2), 60000, -60000, 0, -INFINITY, NAN, 1);
    clamp_tensor *labels = VECTOR(CLAMP_I32, 1, 0, 1);
    CHECK_VALUES(clamp_cross_entropy(x, labels, OPTS(.reduction = CLAMP_REDUCE_NONE)), 0, 120000, 0,
                 NAN);
}

TEST(a_label_out_of_range_is_named_at_the_next_read)
{
    static const double labels[] = {3, -1, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        clamp_tensor *x = clamp_set_requires_grad(clamp_zeros(ctx, CLAMP_F32, D(2, 3)), true);
        clamp_tensor *loss = clamp_cross_entropy(x, VECTOR(CLAMP_I32, 0, labels[i]), NULL);
        CHECK(clamp_backward(loss));
        CHECK(isnan(clamp_tensor_item(loss)));
        char label[64];
        snprintf(label, sizeof label, "label %.0f at position 1", labels[i]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "cross_entropy#", label, "from 0 to 2");
        CHECK_VALUES(loss, 0, NAN);
        CHECK_VALUES(clamp_grad(x), 1e-6, -1 / 3., 1 / 6., 1 / 6., NAN, NAN, NAN);
    }
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3)), *labels = VECTOR(CLAMP_I32, 0, 1);
    clamp_cross_entropy(x, VECTOR(CLAMP_I32, 0, 1, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "labels must be [2]");
    clamp_cross_entropy(clamp_zeros(ctx, CLAMP_F32, D(2, 0)), labels, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at least one class");
    clamp_cross_entropy(x, labels, OPTS(.class_axis = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_cross_entropy(x, labels, OPTS(.label_smoothing = NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "label_smoothing");
    clamp_cross_entropy(x, labels, OPTS(.ignore_index = INT64_MAX));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "ignore_index");
    clamp_cross_entropy(x, labels, OPTS(.reduction = (clamp_reduction)3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 is not a clamp_reduction");
    clamp_cross_entropy(x, VECTOR(CLAMP_F32, 0, 1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "probabilities", "convert it to i32");
    clamp_cross_entropy(x, x, OPTS(.ignore_index = 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "ignore_index needs labels");
    clamp_nll_loss(x, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be i32 or u8");
    clamp_cross_entropy(NULL, labels, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "logits is NULL");
}

#include "support/test.h"

#include "probe/samples.h"
#include "probe/summary.h"

static struct summary summarise(clamp_tensor *tensor)
{
    struct readback readback = {ctx};
    struct probe probe = probe_start(&readback, tensor);
    readback_read(&readback);
    struct summary summary = probe_summary(&readback, probe);
    readback_free(&readback);
    return summary;
}

TEST(a_summary_counts_each_kind_of_value)
{
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        struct summary s =
            summarise(VECTOR(dtype, 0, -INFINITY, 1.5, -0.0, INFINITY, -96, NAN, 1, 0.25));
        CHECK(s.count == 9 && s.zeros == 2 && s.nans == 1);
        CHECK(s.plus_infinities == 1 && s.minus_infinities == 1 && s.first_bad == 4);
        CHECK(s.min == -96 && s.max == 1.5 && largest_in(&s) == 96);
        unsigned total = 0;
        for (int e = 0; e < EXPONENTS; e++)
            total += s.exponents[e];
        CHECK(total == 4 && s.exponents[127] == 2 && s.exponents[125] == 1 &&
              s.exponents[133] == 1);
    }
}

TEST(a_mask_is_not_spoiled_and_has_its_own_first_index)
{
    struct summary s = summarise(VECTOR(CLAMP_F16, -2, -3, -INFINITY, -INFINITY));
    CHECK(!has_nan_or_plus_infinity(&s) && non_finite_in(&s) == 2 && s.first_bad == 2);
    CHECK(s.min == -3 && s.max == -2);
}

TEST(tensors_with_no_finite_value_have_no_range)
{
    struct summary s = summarise(VECTOR(CLAMP_F32, NAN, NAN));
    CHECK(isnan(s.min) && isnan(s.max) && largest_in(&s) == 0 && s.first_bad == 0);
    s = summarise(clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(3, 0)));
    CHECK(s.count == 0 && isnan(s.min) && s.first_bad == -1);
}

TEST(the_ends_of_each_type_are_finite)
{
    struct summary s = summarise(VECTOR(CLAMP_F16, 65504, 0x1p-24));
    CHECK(s.max == 65504 && s.min == 0x1p-24 && s.zeros == 0 && s.first_bad == -1);
    s = summarise(VECTOR(CLAMP_F32, -0x1.fffffep127, 0x1p-126));
    CHECK(s.min == -0x1.fffffep127 && s.exponents[254] == 1 && s.exponents[1] == 1);
    s = summarise(VECTOR(CLAMP_I32, -7, 0, 300));
    CHECK(s.min == -7 && s.max == 300 && s.zeros == 1);
    CHECK_EQ(summarise(VECTOR(CLAMP_U8, 0, 255)).max, 255);
}

TEST(the_index_is_row_major_in_a_view)
{
    clamp_tensor *x = VALUES(CLAMP_F16, CLAMP_DIMS(3, 3), NAN, 9, 9, 1, 2, 3, NAN, 5, 6);
    struct summary s = summarise(clamp_transpose(clamp_slice(x, 0, 1, 3, 1), 0, 1));
    CHECK(s.count == 6 && s.nans == 1 && s.first_bad == 1 && s.max == 6);
    CHECK_EQ(summarise(clamp_slice(x, 0, 1, 3, 1)).first_bad, 3);
}

TEST(work_items_add_up)
{
    const int64_t count = 2 * STATS_CHUNK + 3;
    clamp_tensor *x = clamp_full(ctx, CLAMP_BF16, CLAMP_DIMS(count), 2);
    clamp_tensor_assign(clamp_slice(x, 0, STATS_CHUNK - 1, STATS_CHUNK + 1, 1),
                        VECTOR(CLAMP_F32, -5, NAN));
    clamp_tensor_assign(clamp_slice(x, 0, -2, CLAMP_END, 1), VECTOR(CLAMP_F32, NAN, 7));
    struct summary s = summarise(x);
    CHECK(s.nans == 2 && s.first_bad == STATS_CHUNK && s.min == -5 && s.max == 7);
    CHECK_EQ(s.exponents[128], count - 4);
}

TEST(differences_of_any_size_come_back_in_one_read)
{
    const int64_t count = STATS_CHUNK + 5;
    struct readback readback = {ctx};
    struct pending_difference pending[] = {
        difference_start(&readback, clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(count), 12), 4,
                         clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(count), 2)),
        difference_start(&readback, VECTOR(CLAMP_F32, 0x3p100, 0), 1,
                         VECTOR(CLAMP_F32, 0, 0x4p100)),
        difference_start(&readback, NULL, 1, VECTOR(CLAMP_F32, 0x1p-100)),
    };
    CHECK(readback_read(&readback));
    struct difference d = difference_finish(&readback, pending[0]);
    CHECK_NEAR(d.aa / count, 9, 1e-5);
    CHECK_NEAR(d.ab / count, 6, 1e-5);
    CHECK_NEAR(d.bb / count, 4, 1e-5);
    CHECK_NEAR(d.error / count, 1, 1e-5);
    CHECK_EQ(d.largest, 3);
    CHECK_NEAR(difference_finish(&readback, pending[1]).error / 0x1p200, 25, 1e-5);
    CHECK_NEAR(difference_finish(&readback, pending[2]).error / 0x1p-200, 1, 1e-6);
    readback_free(&readback);
}

TEST(samples_cover_the_whole_tensor)
{
    enum { COUNT = 3001 };
    struct samples all = {{ctx}}, half = {{ctx}};
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(COUNT), 2);
    samples_add_parameter(&all, x);
    clamp_tensor_assign(clamp_slice(x, 0, COUNT * 3 / 4, CLAMP_END, 1), VECTOR(CLAMP_F32, 0));
    samples_add_parameter(&half, x);
    CHECK(readback_read(&all.readback) && readback_read(&half.readback));
    CHECK_NEAR(worst_gradient_error(&half, 1, &all, 1), 0.5, 2e-3);
    CHECK_EQ(worst_gradient_error(&all, 2, &all, 1), 0.5);
    samples_free(&all);
    samples_free(&half);
}

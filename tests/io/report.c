#include "support/network.h"
#include "support/program.h"

#define MARKUP "</script></title><img src=x onerror='alert(\"1\")'>&\x1b"
#define HOSTILE MARKUP "\xff" /* which no layer can be named */
#define AS_TEXT MARKUP_AS_TEXT "\\xff"
#define MARKUP_AS_TEXT                                                                             \
    "&lt;/script&gt;&lt;/title&gt;&lt;img src=x "                                                  \
    "onerror=&#39;alert(&quot;1&quot;)&#39;&gt;&amp;\\x1b"

/* The caller frees it. No page has a number that a browser cannot read, or loads anything. */
static char *page_of(const clamp_report *report)
{
    const char *path = temp_path("report.html");
    CHECK(clamp_report_save(report, path));
    char *page = read_text_file(path);
    static const char *const banned[] = {"nan ", "Mnan", "nanV",    "nan'", "=nan", " inf'",
                                         "Minf", "=inf", "<script", "<img", "://",  "url("};
    for (size_t i = 0; i < COUNT_OF(banned); i++)
        CHECKF(!strstr(page, banned[i]), "the page has %s", banned[i]);
    CHECK(strstr(page, "</html>"));
    return page;
}

static int count_of(const char *page, const char *part)
{
    int count = 0;
    for (; (page = strstr(page, part)); page++)
        count++;
    return count;
}

/* The data of the first path of this class. */
static char *path_in(char *page, const char *class)
{
    char *path = strstr(page, class);
    path = path ? strstr(path, "d='") : NULL;
    return path ? strndup(path + 3, strcspn(path + 3, "'")) : strdup("");
}

TEST(a_long_run_stays_small_and_keeps_its_one_spike_and_its_one_skip)
{
    clamp_report *report = clamp_report_new(ctx, NULL);
    uint64_t random = 1;
    for (int step = 1; step <= 100000; step++) {
        double loss = step == 25001 ? 10 : random_between(&random, 1, 2);
        clamp_report_on_step(report, &(clamp_step_record){step, step == 75001 ? NAN : loss, 1024,
                                                          loss, 0, step != 75001});
    }
    char *page = page_of(report);
    CHECK(strlen(page) < 60000);
    CHECK(strstr(page, "99,999") && strstr(page, "from 1 to 10<") && strstr(page, "always 1024"));

    /* The plot is 1012 wide from x = 62, and its top is at y = 34. */
    char *skips = path_in(page, "'bad skip'"), *band = path_in(page, "'line band'");
    CHECK_EQ(count_of(skips, "M"), 1);
    CHECK_NEAR(strtod(skips + 1, NULL), 62 + 0.75 * 1012, 6);
    const char *spike = strstr(band, "V34.0");
    if (CHECK_EQ(count_of(band, "V34.0"), 1) && spike) {
        while (*spike != 'M')
            spike--;
        CHECK_NEAR(strtod(spike + 1, NULL), 62 + 0.25 * 1012, 6);
    }
    free(skips);
    free(band);
    free(page);
    clamp_report_free(&report);
    CHECK(!report);
}

TEST(odd_series_are_drawn)
{
    static const double pairs[][2] = {
        {0, 0},        {1, 1},          {-3, 5}, {0, 1e-300},    {-1e308, 1e308},
        {1e-40, 1e38}, {NAN, INFINITY}, {0, 7},  {1, 1 + 1e-12},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        clamp_report *report = clamp_report_new(ctx, "odd");
        for (int k = 0; k < 2; k++) {
            double value = pairs[i][k];
            clamp_report_on_step(
                report, &(clamp_step_record){k ? INT64_MAX : 0, value, value, value, value, 1});
            char *page = page_of(report);
            CHECK_EQ(count_of(page, "<svg class=chart"), isfinite(value) ? 3 : 0);
            free(page);
        }
    }
}

TEST(repeated_diagnoses_are_counted_and_no_pin_is_left_out)
{
    clamp_report *report = clamp_report_new(ctx, "many");
    for (int step = 1; step <= 5000; step++) {
        char site[32];
        snprintf(site, sizeof site, "add#%d", step % 2 ? 0 : step);
        clamp_report_on_step(report, &(clamp_step_record){step, 1, 1, 1, 1, 1});
        clamp_report_on_diagnosis(report, &(clamp_diagnosis){.message = site,
                                                             .step = step,
                                                             .site = site,
                                                             .pin_count = step == 5000 ? 3 : 0});
    }
    char *page = page_of(report);
    CHECK(strstr(page, "2,500 times, last at step 4,999") && strstr(page, "2,400 diagnoses"));
    CHECK_EQ(count_of(page, "step 5000: pinned for add#5000"), 3);
    CHECK(strlen(page) < 60000);
    free(page);
}

TEST(a_trainers_run_and_its_audit_show_names_as_text)
{
    struct network net = network_new(ctx);
    net.fc1 = clamp_linear_new(net.model, MARKUP, 12, 20, NULL);
    net.x = clamp_mul_scalar(net.x, 1e5);
    clamp_report *report = clamp_report_new(ctx, HOSTILE);
    clamp_report_add_fact(report, HOSTILE, HOSTILE);
    clamp_report_set_error(report, HOSTILE);
    const clamp_audit *audit = clamp_audit_run(net.model, network_loss, &net, NULL);
    CHECK(!strchr(audit->text, '\x1b'));
    clamp_report_set_audit(report, audit);
    clamp_audit_free(&audit);

    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adamw_new(net.model, NULL),
        CLAMP_TRAINER_OPTS(.on_step = clamp_report_on_step,
                           .on_diagnosis = clamp_report_on_diagnosis, .user = report));
    for (int step = 0; step < 3; step++)
        clamp_trainer_step(trainer, network_loss, &net);
    CHECK_EQ(clamp_trainer_stats(trainer)->applied, 3);

    char *page = page_of(report);
    CHECK(strstr(page, "<title>" AS_TEXT "</title>") && strstr(page, "<p>" AS_TEXT "</p>"));
    CHECK(strstr(page, "<code>" MARKUP_AS_TEXT "/linear#0") &&
          strstr(page, "<code>" MARKUP_AS_TEXT ".bias"));
    CHECK(strstr(page, "step 1: pinned for " MARKUP_AS_TEXT) && strstr(page, "forward_overflow"));
    CHECK(!strstr(page, "onerror='") && !strchr(page, '\xff'));
    CHECK_EQ(count_of(page, "href=#zones"), 2 * 4);
    CHECK(strstr(page, "<path class=bad d='M")); /* the values that overflow */
    free(page);
}

static clamp_tensor *long_loss(void *user)
{
    clamp_tensor *x = user;
    for (int i = 0; i < 320; i++)
        x = clamp_relu(x);
    return clamp_sum(clamp_mul_scalar(x, 3e4), CLAMP_ALL_AXES, false);
}

LARGE_TEST(a_long_table_keeps_the_rows_that_stand_out)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_report *report = clamp_report_new(ctx, "long");
    clamp_report_set_audit(report,
                           clamp_audit_run(model, long_loss, clamp_model_get(model, "w"),
                                           CLAMP_AUDIT_OPTS(.level = CLAMP_O2, .scale = 0.25)));
    char *page = page_of(report);
    CHECK(strstr(page, "<code>relu#299<") && !strstr(page, "<code>relu#300<"));
    CHECK(strstr(page, "<code>mul#0<") && strstr(page, "21 more rows"));
    free(page);
}

TEST(it_is_saved_after_an_error_and_leaves_the_error)
{
    clamp_report *report = clamp_report_new(ctx, "failed");
    clamp_policy_set_op(ctx, "<b>", CLAMP_RULE_LOW);
    clamp_report_add_fact(report, "added", "late");
    char *page = page_of(report);
    CHECK(strstr(page, "Stopped with an error") && strstr(page, "no op &quot;&lt;b&gt;"));
    CHECK(strstr(page, "<b>late</b>"));
    free(page);
    CHECK(!clamp_report_save(report, temp_path("no/folder")));
    CHECK(strstr(test_log(), "cannot be written"));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no op");

    page = page_of(report);
    CHECK(!strstr(page, "Stopped"));
    free(page);
    CHECK(!clamp_report_save(report, temp_path("no/folder")));
    CHECK_ERROR(CLAMP_ERROR_FILE, "cannot be written");
    CHECK(!clamp_report_save(NULL, "x") && !clamp_report_new(NULL, "x"));
}

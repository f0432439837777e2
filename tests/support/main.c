/* Runs the tests of one file. */
#include "support/test.h"

#include "cli/folder.h"
#include "device/kernel.h"
#include "device/pool.h"

#include <CUnit/Basic.h>

enum { MAX_TESTS = 256, MAX_PATHS = 1024 };

clamp_context *ctx;

static struct test {
    const char *name;
    void (*run)(void);
    bool large;
} tests[MAX_TESTS];
static size_t test_count;

static char log_text[1 << 16];
static char temp_folder[] = "/tmp/clamp-test-XXXXXX";
static char *temp_paths[MAX_PATHS];
static size_t temp_path_count;

void test_register(const char *name, void (*run)(void), bool large)
{
    if (test_count == MAX_TESTS)
        abort();
    tests[test_count++] = (struct test){name, run, large};
}

bool test_small_only(void)
{
    return getenv("CLAMP_TEST_SMALL");
}

static void keep_log(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    (void)level;
    size_t length = strlen(log_text);
    snprintf(log_text + length, sizeof log_text - length, "%s\n", message);
}

const char *test_log(void)
{
    return log_text;
}

const char *temp_path(const char *name)
{
    size_t size = sizeof temp_folder + strlen(name) + 1;
    char *path = malloc(size);
    if (!path || temp_path_count == MAX_PATHS || (temp_path_count == 0 && !mkdtemp(temp_folder)))
        abort();
    snprintf(path, size, "%s/%s", temp_folder, name);
    return temp_paths[temp_path_count++] = path;
}

static void remove_temp_folder(void)
{
    if (temp_path_count > 0)
        remove_folder(temp_folder);
    while (temp_path_count > 0)
        free(temp_paths[--temp_path_count]);
}

static void run_current_test(void)
{
    const char *name = CU_get_current_test()->pName;
    unsigned checks_before = CU_get_number_of_asserts();
    log_text[0] = '\0';
    clamp_seed(ctx, 0);
    clamp_scope_begin(ctx, NULL);
    for (size_t i = 0; i < test_count; i++)
        if (strcmp(tests[i].name, name) == 0)
            tests[i].run();
    CHECKF(CU_get_number_of_asserts() > checks_before, "%s checks nothing", name);
    clamp_scope_end(ctx, NULL);
    CHECKF(clamp_sync(ctx), "%s left an error: %s", name, clamp_error_message(ctx));
    clamp_clear_error(ctx);
}

static bool is_chosen(const struct test *test, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strstr(test->name, argv[i]))
            return true;
    return argc == 1 && !(test->large && test_small_only());
}

/* So that CI can tell that Oclgrind has seen every kernel. */
static void list_kernels_used(void)
{
    const char *path = getenv("CLAMP_TEST_KERNELS"), *name;
    FILE *list = path ? fopen(path, "w") : NULL;
    for (size_t i = 0; list && (name = kernel_name_at(ctx, i)); i++)
        fprintf(list, "%s\n", name);
    if (list)
        fclose(list);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    ctx = clamp_open(CLAMP_OPEN_OPTS(.log = keep_log, .log_level = CLAMP_LOG_VERBOSE));
    if (!clamp_ok(ctx) || CU_initialize_registry() != CUE_SUCCESS) {
        fprintf(stderr, "cannot run the tests: %s\n", clamp_error_message(ctx));
        clamp_close(&ctx);
        return 1;
    }
    pool_enable_guards(ctx);

    CU_pSuite suite = CU_add_suite(argv[0], NULL, NULL);
    for (size_t i = 0; i < test_count; i++)
        if (is_chosen(&tests[i], argc, argv))
            CU_add_test(suite, tests[i].name, run_current_test);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    bool passed = CU_get_number_of_tests_run() > 0 && CU_get_number_of_failures() == 0;

    CU_cleanup_registry();
    list_kernels_used();
    clamp_close(&ctx);
    remove_temp_folder();
    return passed ? 0 : 1;
}

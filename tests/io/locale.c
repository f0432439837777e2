/* A host program may call setlocale. Nothing that the library writes or reads may change. */
#include "support/files.h"
#include "support/network.h"
#include "support/program.h"

#include <locale.h>
#include <spawn.h>

#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

/* Turkish has a decimal comma, and its capital I is not that of i. Pashto's point takes two bytes.
 */
static const struct {
    const char *name, *characters, *one_and_a_half;
} locales[] = {{"tr_TR", "ISO-8859-9", "1,5"},
               {"ps_AF", "UTF-8",
                "1\xd9\xab"
                "5"}};

static bool is_in_force(size_t which)
{
    char number[8];
    snprintf(number, sizeof number, "%.1f", 1.5);
    return strcmp(number, locales[which].one_and_a_half) == 0;
}

/* From the sources in Debian's package `locales`. */
static bool set_locale(size_t which)
{
    const char *name = locales[which].name, *path = temp_path(name);
    const char *const *words =
        WORDS("localedef", "-i", name, "-f", locales[which].characters, path);
    pid_t child;
    if (access(path, F_OK) != 0 &&
        posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ) == 0)
        waitpid(child, NULL, 0);
    setenv("LOCPATH", temp_path(""), true);
    return CHECKF(setlocale(LC_ALL, name) && is_in_force(which), "localedef did not make %s", name);
}

static void keep_message(void *transcript, clamp_log_level level, const char *message)
{
    if (level <= CLAMP_LOG_WARNING)
        fprintf(transcript, "%s\n", message);
}

static void keep_file(FILE *transcript, const char *path)
{
    struct bytes file = file_bytes(path);
    CHECK(file.size > 0 && fwrite(file.data, file.size, 1, transcript) == 1);
}

/* Has everything written, and read back, by a run that overflows. Gives a file with all of it. */
static const char *transcribe_run(const char *name)
{
    const char *path = temp_path(name), *file = temp_path("file");
    FILE *transcript = fopen(path, "w");
    clamp_context *own = clamp_open(CLAMP_OPEN_OPTS(.log = keep_message, .log_user = transcript));
    struct network net = network_new(own);
    net.x = clamp_mul_scalar(net.x, 123456.7);
    clamp_report *report = clamp_report_new(own, "run");
    const clamp_audit *audit = clamp_audit_run(net.model, network_loss, &net, NULL);
    clamp_report_set_audit(report, audit);
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adamw_new(net.model, CLAMP_ADAMW_OPTS(.lr = 0.0025)),
        CLAMP_TRAINER_OPTS(.on_step = clamp_report_on_step,
                           .on_diagnosis = clamp_report_on_diagnosis, .user = report));
    for (int step = 0; step < 3; step++) {
        clamp_trainer_step(trainer, network_loss, &net);
        clamp_checkpoint_save(own, file, CLAMP_CHECKPOINT_OPTS(.trainer = trainer));
        clamp_checkpoint_load(own, file, CLAMP_CHECKPOINT_OPTS(.trainer = trainer));
        keep_file(transcript, file);
        const clamp_diagnosis *diagnosis = clamp_trainer_diagnosis(trainer);
        if (diagnosis)
            fprintf(transcript, "%s\n%s\n", diagnosis->message, diagnosis->json);
    }
    CHECK(clamp_policy_save(own, file) && clamp_policy_load(own, file));
    keep_file(transcript, file);
    CHECK(clamp_report_save(report, file));
    keep_file(transcript, file);
    const char *tuning = clamp_tuning_get(own);
    if (CHECKF(clamp_tuning_allows(own, tuning), "%s", clamp_error_message(own)))
        fprintf(transcript, "%s\n%s\n%s\n", tuning, audit->text, audit->json);
    clamp_adamw_new(net.model, CLAMP_ADAMW_OPTS(.lr = -0.5));
    CHECK_ERROR_IN(own, CLAMP_ERROR_ARGUMENT, "-0.5");
    clamp_close(&own);
    CHECK(fclose(transcript) == 0);
    return path;
}

TEST(a_run_writes_the_same_bytes_in_any_locale)
{
    const char *expected = transcribe_run("in C");
    for (size_t i = 0; i < COUNT_OF(locales) && set_locale(i); i++)
        CHECKF(same_files(expected, transcribe_run("abroad")) && is_in_force(i), "%s",
               locales[i].name);
    setlocale(LC_ALL, "C");
}

TEST(files_are_read_the_same_in_any_locale)
{
    const char policy[] = "CLAMP-POLICY 1\nSITE a* WIDEST\nsite a* default\n";
    const char *header = "{\"a\":{\"dtype\":\"F32\",\"shape\":[1.5],\"data_offsets\":[0,0]}}";
    for (size_t i = 0; i < COUNT_OF(locales) && set_locale(i); i++) {
        CHECK(clamp_policy_load(ctx, write_file(temp_path("policy"), policy, strlen(policy))));
        clamp_weights_open(ctx, write_safetensors(temp_path("weights"), header, NULL, 0));
        CHECK_ERROR(CLAMP_ERROR_FILE, "a shape of whole numbers");
        CHECK(is_in_force(i));
    }
    setlocale(LC_ALL, "C");
}

TEST(a_device_is_found_by_name_in_any_locale)
{
    char shouted[256] = "";
    const char *platform = clamp_context_device(ctx)->platform;
    for (size_t i = 0; platform[i] && i + 1 < sizeof shouted; i++)
        shouted[i] =
            (char)(platform[i] >= 'a' && platform[i] <= 'z' ? platform[i] - 32 : platform[i]);
    clamp_device_list *list = clamp_device_list_new();
    for (size_t i = 0; i < COUNT_OF(locales) && set_locale(i); i++)
        CHECKF(clamp_device_list_choose(list, shouted), "%s", locales[i].name);
    clamp_device_list_free(&list);
    setlocale(LC_ALL, "C");
}

#include "step_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_to_write(const char *path)
{
    return complain("cannot write the log %s: %s", path, strerror(errno));
}

bool step_log_open(struct step_log *log, const char *path, int64_t resumed_step)
{
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (resumed_step < 0 ? O_TRUNC : 0);
    int file = open(path, flags, 0666);
    if (file < 0)
        return fail_to_write(path);
    *log = (struct step_log){.path = path, .file = file, .resumed_step = resumed_step};
    return true;
}

static void append(struct step_log *log, const char *text)
{
    size_t size = text ? strlen(text) : 0;
    char *longer = text ? realloc(log->unwritten, log->unwritten_size + size + 1) : NULL;
    if (!longer) {
        complain("out of memory for the log %s", log->path);
        return;
    }
    memcpy(longer + log->unwritten_size, text, size + 1);
    log->unwritten = longer;
    log->unwritten_size += size;
}

/* False, with errno, if some is left. */
static bool flush(struct step_log *log)
{
    while (log->unwritten_size > 0) {
        ssize_t written = write(log->file, log->unwritten, log->unwritten_size);
        if (written < 0)
            return false;
        log->unwritten_size -= (size_t)written;
        memmove(log->unwritten, log->unwritten + written, log->unwritten_size);
    }
    return true;
}

/* A later step's, a blank one, or what a kill or a power cut has left of one. */
static bool is_stale(const char *line, int64_t resumed_step)
{
    static const char start[] = "{\"step\":";
    line += strspn(line, " \t\r\n");
    json_t *record = json_loads(line, 0, NULL);
    bool stale = record ? json_number_value(json_object_get(record, "step")) > (double)resumed_step
                        : strncmp(line, start, strnlen(line, strlen(start))) == 0;
    json_decref(record);
    return stale;
}

/* Only from the end, so that nothing else in the file is touched. */
static void cut_stale_lines(struct step_log *log)
{
    struct stat status;
    bool is_regular = fstat(log->file, &status) == 0 && S_ISREG(status.st_mode);
    FILE *file = is_regular ? fopen(log->path, "r") : NULL;
    if (!file)
        return;
    char *line = NULL;
    size_t room = 0;
    off_t kept = 0;
    bool ends_line = true;
    for (ssize_t length; (length = getline(&line, &room, file)) > 0;) {
        if (!is_stale(line, log->resumed_step)) {
            kept = ftello(file);
            ends_line = line[length - 1] == '\n';
        }
    }
    if (!feof(file) || ftruncate(log->file, kept) != 0)
        fail_to_write(log->path);
    if (!ends_line)
        append(log, "\n");
    free(line);
    fclose(file);
}

void step_log_add_diagnosis(struct step_log *log, const clamp_diagnosis *diagnosis)
{
    if (!log->path)
        return;
    if (!log->diagnoses)
        log->diagnoses = json_array();
    json_array_append_new(log->diagnoses, json_loads(diagnosis->json, 0, NULL));
}

void step_log_add_step(struct step_log *log, const clamp_step_record *record)
{
    if (!log->path)
        return;
    bool was_behind = log->unwritten_size > 0;
    if (log->resumed_step >= 0)
        cut_stale_lines(log);
    log->resumed_step = -1;

    json_t *line = json_pack("{sI so so so so sb}", "step", (json_int_t)record->step, "loss",
                             json_figure(record->loss), "scale", json_figure(record->scale),
                             "grad_norm", json_figure(record->grad_norm), "lr",
                             json_figure(record->lr), "applied", (int)record->applied);
    if (log->diagnoses)
        json_object_set_new(line, "diagnoses", log->diagnoses);
    log->diagnoses = NULL;
    char *text = json_dumps(line, JSON_REAL_PRECISION(9));
    append(log, text);
    append(log, "\n");
    free(text);
    json_decref(line);
    if (!flush(log) && !was_behind)
        say("the log %s falls behind: %s. Its lines are kept and tried again", log->path,
            strerror(errno));
}

void step_log_close(struct step_log *log)
{
    if (log->path && !flush(log))
        fail_to_write(log->path);
    if (log->path && close(log->file) != 0)
        fail_to_write(log->path);
    json_decref(log->diagnoses);
    free(log->unwritten);
    *log = (struct step_log){0};
}

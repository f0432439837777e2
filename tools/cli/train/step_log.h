/* The file of --log: a line of JSON for each step. */
#ifndef CLI_STEP_LOG_H
#define CLI_STEP_LOG_H

#include "console.h"

/* {0} is no log, and takes every call. */
struct step_log {
    const char *path;
    int file;
    int64_t resumed_step; /* -1 unless later steps are still to be cut from the file */
    json_t *diagnoses;    /* since the last line */
    char *unwritten;      /* what a full disk has not taken yet */
    size_t unwritten_size;
};

/* With a `resumed_step` of -1 the file starts empty. Otherwise it keeps its lines up to that step,
 * and loses the later ones when the first new line replaces them. */
bool step_log_open(struct step_log *log, const char *path, int64_t resumed_step);

void step_log_add_diagnosis(struct step_log *log, const clamp_diagnosis *diagnosis);

/* What cannot be written is tried again with the next line. */
void step_log_add_step(struct step_log *log, const clamp_step_record *record);

/* Fails the command if lines are still unwritten. */
void step_log_close(struct step_log *log);

#endif

/* Whether `clamp tune` leaves the tensor cores on. */
#ifndef CLI_TUNE_VERDICT_H
#define CLI_TUNE_VERDICT_H

#include <stdbool.h>

#define TENSOR_CORES_ON "MMA=1"
#define TENSOR_CORES_OFF "MMA=0"

/* Timings are noisy, so a candidate must win by this much. */
#define MARGIN 1.02

struct tensor_cores {
    bool present;
    double fp16, bf16; /* GFLOP/s; 0 if the trial was wrong, crashed or ran out of time */
    bool timed_out;
};

enum verdict { CORES_ABSENT, CORES_FAILED, CORES_NOT_FASTER, CORES_ON, CORES_UNDECIDED };

/* `clblast` is the best GFLOP/s without them, or 0 if there is none to compare with. */
static inline enum verdict verdict_on(struct tensor_cores cores, double clblast)
{
    if (!cores.present)
        return CORES_ABSENT;
    if (cores.timed_out)
        return CORES_UNDECIDED;
    if (!(cores.fp16 > 0 && cores.bf16 > 0))
        return CORES_FAILED;
    bool faster = cores.fp16 > MARGIN * clblast && cores.bf16 > MARGIN * clblast;
    return faster ? CORES_ON : CORES_NOT_FASTER;
}

static inline const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"absent", "failed", "not faster", "on", "no verdict"};
    return names[verdict];
}

#endif

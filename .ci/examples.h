/* What the manual's fragments of C may use without declaring it. */
#include <clamp/clamp.h>
#include <clamp/mpi.h>
#include <clamp/opencl.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern clamp_context *ctx;
extern clamp_model *model;
extern clamp_optim *optim;
extern clamp_scaler *scaler;
extern clamp_trainer *trainer;

extern struct job {
    clamp_tensor *x, *y;
} job;
clamp_loss_fn loss_fn;
bool next_batch(struct job *job);

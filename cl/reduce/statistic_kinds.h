/* Shared by the host and the kernels: the reductions of cl/reduce/statistics.cl. */
#ifndef CL_REDUCE_STATISTIC_KINDS_H
#define CL_REDUCE_STATISTIC_KINDS_H

/* Each is made from reductions a, b and total (cl/reduce/terms.h), and has a constant p. */
enum statistic_kind {
    STATISTIC_EXTREME,   /* a = the result; in backward, total = how many elements equal it */
    STATISTIC_ARGMAX,    /* a = the maximum, total = its first position */
    STATISTIC_VARIANCE,  /* a + b = the mean, total = the mean square about it; p corrects that */
    STATISTIC_NORM,      /* a = the largest magnitude, total = sum(|x / a|^p) */
    STATISTIC_LOGSUMEXP, /* a = the maximum, total = sum(exp(x - a)) */
};

#endif

/* Naming sites: each use of an op on a scope path gets the next ordinal. */
#ifndef AUTOGRAD_SITES_H
#define AUTOGRAD_SITES_H

#include "core/context.h"

struct site_count {
    int stem;       /* the name id of "path/op" */
    uint64_t epoch; /* a count from another epoch than the current one stands for 0 */
    int64_t uses;
};

/* Start from {0}, and free `items`. */
struct site_counts {
    struct site_count *items;
    size_t count, capacity;
};

struct sites {
    struct site_counts by_stem;
    uint64_t epoch, epochs_made;
    struct site_counts undo; /* what the open reruns have overwritten */
    int reruns;

    int *sources; /* by the name id of a site: that of its source, or 0 */
    size_t source_capacity;
};

void sites_free(struct sites *sites);
void sites_restart(struct sites *sites);

/* The name id of the next use of `op` on the current path. `log`, which may be NULL, gets the count
 * that it had.
 *
 * A loop that never restarts the count must not make new names for ever. So unless `always_named`,
 * uses from the 10,000th on share the name "path/op#10000+", but for those that a rule names. */
int sites_next(clamp_context *ctx, struct sites *sites, const char *op, bool always_named,
               struct site_counts *log);

/* The name id of a site or a pattern without its ordinal; 0 if it ends in none. */
int site_stem(clamp_context *ctx, int id);

/* Between these two the counts start from 0, or from where `log` began, and are then put back. They
 * nest, and take time only for the sites that run. */
struct sites_mark {
    uint64_t epoch;
    size_t undo_count;
};
struct sites_mark sites_begin_rerun(clamp_context *ctx, struct sites *sites,
                                    const struct site_counts *log);
void sites_end_rerun(struct sites *sites, struct sites_mark mark);

#endif

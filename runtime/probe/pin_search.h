/* The fewest sites that have to run in fp32 for a batch to pass a test. Callers free pins.sites. */
#ifndef PROBE_PIN_SEARCH_H
#define PROBE_PIN_SEARCH_H

#include "probe/compare.h"

struct pin_search {
    clamp_context *ctx;
    bool (*works)(void *user, struct pins pins); /* usually reruns the batch with them */
    void *user;
    int max_tries; /* past these it settles for a set that works, but may not be the least */
};

/* Adds a site, unless it is there. */
void pins_add(clamp_context *ctx, struct pins *pins, int site);

/* Adds every site of `trace` that computes in 16 bits. */
void pins_add_all(struct pins *pins, const struct trace *trace);

/* False unless `pins` works. If it does, takes out all that it works without, but for the first
 * `kept`: k pins that are needed among n cost about k log n tries. */
bool pins_minimize(const struct pin_search *search, struct pins *pins, size_t kept);

/* Pins that make the batch as finite as fp32 at every site, with no overflow hidden. They are read
 * from the ranges in fp32 and tried once; only a fault that ranges do not show needs a search.
 * `mixed` and `fp32` are probed reruns at `scale`, and `fp32` is finite. The set is empty if none
 * works. *widens_all, unless NULL, tells whether it leaves nothing in 16 bits. */
struct pins pins_for_range(const struct batch *batch, double scale, const struct rerun *mixed,
                           const struct rerun *fp32, bool *widens_all);

/* Pins that bring the result at `wrong` close to fp32's, and all others near enough. `mixed` is
 * probed, and `fp32` sampled. The set is empty if none works. */
struct pins pins_for_digits(const struct batch *batch, const struct rerun *mixed,
                            const struct rerun *fp32, struct site_error wrong);

/* A loss scale within `rules`, and pins for the gradients that do not fit in fp16 at it. Together
 * they bring every parameter's gradient near fp32's. Both reruns are probed and sampled, `fp32` at
 * a scale of 1. Losses are multiplied by `weight` as well. The scale is 0 if no plan works. */
struct scale_plan {
    double scale;
    struct pins pins;
};
struct scale_plan plan_for_gradients(const struct batch *batch, const struct scaler_rules *rules,
                                     double weight, const struct rerun *mixed,
                                     const struct rerun *fp32);

#endif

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

/* Adds every site of `trace` that computes in 16 bits. */
void pins_add_all(struct pins *pins, const struct trace *trace);

/* False unless `pins` works. If it does, takes out all that it works without, but for the first
 * `kept`: k pins that are needed among n cost about k log n tries. */
bool pins_minimize(const struct pin_search *search, struct pins *pins, size_t kept);

/* The search whose test is to be as finite as fp32, at every site. `mixed` and `fp32` are probed
 * reruns at `scale`, and `fp32` is finite. The set is empty if none works. */
struct pins pins_for_range(const struct batch *batch, double scale, const struct rerun *mixed,
                           const struct rerun *fp32);

#endif

/* The fewest sites that have to run in fp32 for a batch to be as finite as it is in fp32. */
#ifndef PROBE_PIN_SEARCH_H
#define PROBE_PIN_SEARCH_H

#include "probe/rerun.h"

struct pins {
    int *sites; /* name ids, in the order they run. The caller frees it */
    size_t count;
};

/* `mixed` and `fp32` are probed reruns at `scale`, and `fp32` is finite. Every set returned has
 * been tried; it is empty if none works. The policy is left as it was. */
struct pins pins_find(const struct batch *batch, double scale, const struct rerun *mixed,
                      const struct rerun *fp32);

#endif

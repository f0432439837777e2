#include "probe/pin_search.h"

#include <stdlib.h>
#include <string.h>

void pins_add(clamp_context *ctx, struct pins *pins, int site)
{
    for (size_t i = 0; i < pins->count; i++)
        if (pins->sites[i] == site)
            return;
    size_t capacity = pins->count;
    if (RESERVE(ctx, pins->sites, capacity, pins->count + 1))
        pins->sites[pins->count++] = site;
}

void pins_add_all(struct pins *pins, const struct trace *trace)
{
    size_t capacity = pins->count;
    if (!RESERVE(trace->ctx, pins->sites, capacity, pins->count + trace->count + 1))
        return;
    for (size_t i = 0; i < trace->count; i++)
        if (computes_in_16_bits(trace->records[i]))
            pins->sites[pins->count++] = trace->records[i]->site;
}

/* Drops ever shorter runs of pins. Early ones go first, which keeps those nearest the fault. */
bool pins_minimize(const struct pin_search *search, struct pins *pins, size_t kept)
{
    int *spare = host_alloc(search->ctx, pins->count, sizeof *spare), tries = 0;
    bool works = spare && pins->count > kept && search->works(search->user, *pins);
    for (size_t run = (pins->count - kept + 1) / 2; works && run > 0;
         run = run > 1 ? (run + 1) / 2 : 0) {
        for (size_t at = kept; at < pins->count && tries < search->max_tries;) {
            size_t end = at + run < pins->count ? at + run : pins->count;
            struct pins fewer = {spare, pins->count - (end - at)};
            memcpy(spare, pins->sites, at * sizeof *spare);
            memcpy(spare + at, pins->sites + end, (pins->count - end) * sizeof *spare);
            tries++;
            if (fewer.count > kept && search->works(search->user, fewer)) {
                memcpy(pins->sites, spare, fewer.count * sizeof *spare);
                pins->count = fewer.count;
            } else {
                at = end;
            }
        }
    }
    free(spare);
    return works;
}

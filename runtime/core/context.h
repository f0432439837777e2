/* The context, and the errors, logging and host memory that every layer reaches through it. */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "core/names.h"
#include "core/object.h"
#include "core/scope.h"
#include "core/text.h"

#include <clamp/context.h>
#include <clamp/device.h>

/* State that a higher layer keeps per context. Parts are destroyed last to first. */
enum part { PART_BLAS, PART_USER_OPS, PART_AUTOGRAD, PART_ANOMALY, PART_REPEATS, PART_COUNT };

/* Random numbers are a function of (seed, draws, element), so this is their whole state. */
struct random_state {
    uint64_t seed, draws;
};

enum { MAX_EXPIRED = 4096 };

struct clamp_context {
    clamp_status status;
    struct text message;
    bool error_was_read;    /* through clamp_error_message */
    clamp_status tolerated; /* an error that its caller will clear, so it is not logged as one */
    const char *activity;   /* the site that is running, or NULL; it prefixes errors */

    clamp_log_fn *log;
    void *log_user;
    clamp_log_level log_level;

    struct random_state random;
    struct names names;
    struct scopes scopes;
    struct handle *newest_handle;
    void *expired[MAX_EXPIRED]; /* a ring: see context_free_later */
    size_t expired_count;
    struct storage *exposed; /* a list: see tensor_expose */
    clamp_counters counters;
    max_align_t placeholder[8]; /* room for the tensor that failed calls return */

    struct device *device;
    struct {
        void *state;
        void (*destroy)(void *state);
    } parts[PART_COUNT];
};

/* A context without a device. NULL if out of memory. */
clamp_context *context_new(void);

/* Releases scopes, handles and parts, which may all still use the device. */
void context_release_contents(clamp_context *ctx);
void context_free(clamp_context *ctx);

/* Frees host memory only after MAX_EXPIRED more such calls, so that a user's stale pointer to it
 * can be told from a live one. */
void context_free_later(clamp_context *ctx, void *memory);

/* The part's state: `size` zero bytes at first. NULL if out of memory. `destroy`, which may be
 * NULL, frees what the state points to. */
void *context_part(clamp_context *ctx, enum part part, size_t size, void (*destroy)(void *state));

/* Records the error unless there is one already. Returns false, for `return fail(...)`. */
void record_error(clamp_context *ctx, clamp_status status, const char *format, ...) PRINTF_LIKE(3);
#define fail(...) (record_error(__VA_ARGS__), returned_false())

static inline bool returned_false(void)
{
    return false;
}

void log_open(clamp_context *ctx, const clamp_open_opts *opts);

/* For the default log, as the context closes. */
void log_unread_error(const clamp_context *ctx);

/* A warning that repeats is given at the counts 1, 10, 100 and so on. */
bool log_count_is_due(int64_t count);

/* Lets the default log print more than warnings. */
void log_allow_info(clamp_context *ctx);

bool log_wanted(const clamp_context *ctx, clamp_log_level level);
void log_message(clamp_context *ctx, clamp_log_level level, const char *format, ...) PRINTF_LIKE(3);

/* Host memory, to be freed with free(). On failure: NULL, and an error on the context. */
void *host_alloc(clamp_context *ctx, size_t count, size_t size); /* zeroed */
void *host_copy(clamp_context *ctx, const void *data, size_t size);
char *host_string(clamp_context *ctx, const char *string);

/* Makes room for `needed` items in a growing array. New room is zeroed. */
bool host_reserve(clamp_context *ctx, void *array_address, size_t *capacity, size_t needed,
                  size_t item_size);
#define RESERVE(ctx, array, capacity, needed)                                                      \
    host_reserve(ctx, &(array), &(capacity), needed, sizeof(__typeof__(*(array))))

/* Copies the caller's option struct, which may be NULL or from an older header, over the defaults
 * in `opts`. False if the context has failed or the struct is not one of ours. */
bool options_read(clamp_context *ctx, const char *function, void *opts, const void *given);

/* The same even after an error, for collective calls, in which a failed rank takes part. */
bool options_copy(clamp_context *ctx, const char *function, void *opts, const void *given);

#endif

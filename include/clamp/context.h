/* A context: one device, one queue, one sticky error, and the owner of everything made in it.
 *
 * Use a context from one thread at a time. Separate contexts are independent. */
#ifndef CLAMP_CONTEXT_H
#define CLAMP_CONTEXT_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef enum clamp_status {
    CLAMP_OK,
    CLAMP_ERROR_ARGUMENT, /* a shape, type, index or option that cannot be used */
    CLAMP_ERROR_ORDER,    /* a call that is wrong at this point, such as a step with no backward */
    CLAMP_ERROR_FILE,     /* a file that is missing, damaged or cannot be written */
    CLAMP_ERROR_MEMORY,   /* the host or the device is out of memory */
    CLAMP_ERROR_KERNEL,   /* a kernel does not build */
    CLAMP_ERROR_NUMERIC,  /* training cannot go on, such as after too many skipped steps */
    CLAMP_ERROR_DEVICE,   /* no device, or its driver failed. Cannot be cleared */
    CLAMP_ERROR_INTERNAL, /* a bug in libclamp */
    CLAMP_ERROR_PROGRAM,  /* from clamp_fail */
} clamp_status;

typedef enum clamp_log_level {
    CLAMP_LOG_ERROR,
    CLAMP_LOG_WARNING,
    CLAMP_LOG_INFO,    /* kernels being compiled, and other rare events */
    CLAMP_LOG_VERBOSE, /* every cast and every routine overflow */
} clamp_log_level;

/* `message` has no final newline and lives until the callback returns. The callback runs inside
 * the call that logs, and must not call libclamp on the same context. */
typedef void clamp_log_fn(void *user, clamp_log_level level, const char *message);

/* A log that drops every message. */
CLAMP_API void clamp_log_nothing(void *user, clamp_log_level level, const char *message);

typedef struct clamp_open_opts {
    size_t size;
    /* An index, "cpu", "gpu" or part of a name. NULL takes $CLAMP_DEVICE, else the best GPU, else
     * the CPU. */
    const char *device;
    uint64_t seed; /* of weight initialisation, dropout and every other random number */
    /* NULL prints warnings on stderr, and at clamp_close an error whose message was never read. A
     * healthy run prints nothing. */
    clamp_log_fn *log;
    void *log_user;
    clamp_log_level log_level; /* the most detailed level that is passed on */
    int program_cache;         /* keep compiled kernels under $XDG_CACHE_HOME/libclamp */
} clamp_open_opts;

#define CLAMP_OPEN_DEFAULTS                                                                        \
    .size = sizeof(clamp_open_opts), .log_level = CLAMP_LOG_INFO, .program_cache = 1
#define CLAMP_OPEN_OPTS(...) CLAMP_OPTS(clamp_open_opts, CLAMP_OPEN_DEFAULTS, __VA_ARGS__)

/* Opens a device. On failure the context holds the error, and must be closed all the same. It is
 * NULL only when the host is out of memory; every function accepts that as a failed context. */
CLAMP_API clamp_context *clamp_open(const clamp_open_opts *opts);

/* Frees the context and all that was made in it, and sets *ctx to NULL. */
CLAMP_API void clamp_close(clamp_context **ctx);

/* Errors stick. The first one stays on the context, and later calls do nothing: those that return
 * a tensor give a placeholder, those that return another object give NULL, and the rest give
 * false, zero or NaN. So calls nest without a check each. An overflow is an event, not an error.
 *
 * Only the device sees an index that is out of range, so that error arrives with the next call
 * that reads from the device, or within a few optimizer steps. Its batch is never applied. */
CLAMP_API bool clamp_ok(const clamp_context *ctx);
CLAMP_API clamp_status clamp_error(const clamp_context *ctx);

/* What went wrong, where, and what to do; "" when nothing did. Valid until cleared or closed. */
CLAMP_API const char *clamp_error_message(const clamp_context *ctx);

/* Makes a failure of the program's own, such as a missing file, the context's error unless it has
 * one. Later steps and saves then do nothing, and other ranks hear `why`. */
CLAMP_API void clamp_fail(clamp_context *ctx, const char *why);

/* Forgets the error. False if it cannot be recovered from. */
CLAMP_API bool clamp_clear_error(clamp_context *ctx);

/* Waits until the device has done all that was asked of it. */
CLAMP_API bool clamp_sync(clamp_context *ctx);

/* Restarts the random numbers. The same seed, device and build give the same bits. */
CLAMP_API void clamp_seed(clamp_context *ctx, uint64_t seed);

/* Scopes own temporaries. Each tensor that a call returns belongs to the innermost open scope,
 * or else to the context, and is released with it.
 *
 * A `name` also prefixes the sites of the ops inside: within "block2" and then "attn", the second
 * matmul is "block2.attn/matmul#1". NULL adds nothing. */
CLAMP_API void clamp_scope_begin(clamp_context *ctx, const char *name);

/* Ends the innermost scope. `result`, which may be NULL, moves to the enclosing scope and is
 * returned. */
CLAMP_API clamp_tensor *clamp_scope_end(clamp_context *ctx, clamp_tensor *result);

CLAMP_END_DECLS

#endif

/* Which OpenCL devices there are, and what a context has asked of its own. */
#ifndef CLAMP_DEVICE_H
#define CLAMP_DEVICE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef enum clamp_device_kind {
    CLAMP_DEVICE_CPU,
    CLAMP_DEVICE_GPU,
    CLAMP_DEVICE_OTHER,
} clamp_device_kind;

/* Owned by the library; later versions add fields at the end. */
typedef struct clamp_device_info {
    const char *name;
    const char *vendor;
    const char *platform;
    const char *version; /* of OpenCL, as the device gives it */
    const char *driver;
    uint64_t memory_bytes;
    uint64_t max_allocation_bytes;
    uint64_t local_memory_bytes;
    int index; /* in the list of devices, as the `device` option takes it; -1 for a sub-device */
    clamp_device_kind kind;
    int compute_units;
    int max_work_group;
} clamp_device_info;

typedef struct clamp_device_list clamp_device_list;

/* The devices of all platforms. NULL, which counts as an empty list, if out of memory. */
CLAMP_API clamp_device_list *clamp_device_list_new(void);
CLAMP_API void clamp_device_list_free(clamp_device_list **list);

/* NULL past the end. */
CLAMP_API const clamp_device_info *clamp_device_list_at(const clamp_device_list *list, int index);

/* The device that clamp_open would take for `wanted`. If there is none: NULL, and
 * clamp_device_list_message says why and what to do. */
CLAMP_API const clamp_device_info *clamp_device_list_choose(clamp_device_list *list,
                                                            const char *wanted);
CLAMP_API const char *clamp_device_list_message(const clamp_device_list *list);

/* The device that `ctx` runs on; NULL if it failed to open. */
CLAMP_API const clamp_device_info *clamp_context_device(const clamp_context *ctx);

/* How the context's kernels divide their work, "cpu" or "gpu": the device's own kind, unless
 * $CLAMP_KERNELS says otherwise. NULL if it failed to open. */
CLAMP_API const char *clamp_kernel_shape(const clamp_context *ctx);

/* Totals since clamp_open. Owned by the context; later versions add fields at the end. */
typedef struct clamp_counters {
    uint64_t launches; /* kernels and CLBlast calls */
    uint64_t buffers_created;
    uint64_t programs_built; /* from source or from the cache */
    uint64_t program_cache_hits;
    uint64_t waits;      /* times the host waited for the queue to empty */
    uint64_t throttles;  /* times the host paused because it had run too far ahead */
    uint64_t bytes;      /* device memory held now, idle buffers and scratch included */
    uint64_t peak_bytes; /* the most that `bytes` has been */
} clamp_counters;

/* Never NULL. The struct stays current: copy it to compare later. */
CLAMP_API const clamp_counters *clamp_context_counters(const clamp_context *ctx);

CLAMP_END_DECLS

#endif

/* Finding devices on all platforms, and choosing one. */
#include "core/c_locale.h"
#include "device/device.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64, MAX_INFO_LENGTH = 1024 };

struct found_device {
    clamp_device_info info;
    cl_device_id id;
    cl_bool shares_host_memory;
    char name[MAX_INFO_LENGTH], vendor[MAX_INFO_LENGTH], platform[MAX_INFO_LENGTH],
        version[MAX_INFO_LENGTH], driver[MAX_INFO_LENGTH];
};

struct clamp_device_list {
    int platform_count, count;
    struct text message;
    struct found_device devices[MAX_DEVICES + 1]; /* with room for an unlisted one */
};

/* Keeps the first failure in `status`, and asks no more after it. */
#define QUERY(what, variable)                                                                      \
    status = status ? status : clGetDeviceInfo(found->id, what, sizeof(variable), &(variable), NULL)

static cl_int describe(struct found_device *found, cl_platform_id platform, int index)
{
    cl_device_type type = 0;
    cl_uint units = 0;
    size_t max_group = 0;
    clamp_device_info *info = &found->info;

    cl_int status = clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof found->platform,
                                      found->platform, NULL);
    QUERY(CL_DEVICE_NAME, found->name);
    QUERY(CL_DEVICE_VENDOR, found->vendor);
    QUERY(CL_DEVICE_VERSION, found->version);
    QUERY(CL_DRIVER_VERSION, found->driver);
    QUERY(CL_DEVICE_TYPE, type);
    QUERY(CL_DEVICE_MAX_COMPUTE_UNITS, units);
    QUERY(CL_DEVICE_MAX_WORK_GROUP_SIZE, max_group);
    QUERY(CL_DEVICE_HOST_UNIFIED_MEMORY, found->shares_host_memory);
    QUERY(CL_DEVICE_GLOBAL_MEM_SIZE, info->memory_bytes);
    QUERY(CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->max_allocation_bytes);
    QUERY(CL_DEVICE_LOCAL_MEM_SIZE, info->local_memory_bytes);

    info->name = found->name;
    info->vendor = found->vendor;
    info->platform = found->platform;
    info->version = found->version;
    info->driver = found->driver;
    info->index = index;
    info->compute_units = (int)units;
    info->max_work_group = (int)max_group;
    /* Oclgrind claims to be every kind at once. */
    info->kind = (type & CL_DEVICE_TYPE_CPU)   ? CLAMP_DEVICE_CPU
                 : (type & CL_DEVICE_TYPE_GPU) ? CLAMP_DEVICE_GPU
                                               : CLAMP_DEVICE_OTHER;
    return status;
}

static void add_platform(clamp_device_list *list, cl_platform_id platform)
{
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && list->count < MAX_DEVICES; i++) {
        list->devices[list->count].id = ids[i];
        /* A device whose limits are unknown cannot be used. */
        if (describe(&list->devices[list->count], platform, list->count) == CL_SUCCESS)
            list->count++;
    }
}

clamp_device_list *clamp_device_list_new(void)
{
    /* While one thread starts PoCL up, it tells the others that it has no devices. */
    static pthread_mutex_t first_use = PTHREAD_MUTEX_INITIALIZER;

    clamp_device_list *list = calloc(1, sizeof *list);
    if (!list)
        return NULL;
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    pthread_mutex_lock(&first_use);
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) == CL_SUCCESS)
        list->platform_count = (int)min64(count, MAX_PLATFORMS);
    for (int i = 0; i < list->platform_count; i++)
        add_platform(list, platforms[i]);
    pthread_mutex_unlock(&first_use);
    return list;
}

void clamp_device_list_free(clamp_device_list **list)
{
    if (list) {
        free(*list);
        *list = NULL;
    }
}

const clamp_device_info *clamp_device_list_at(const clamp_device_list *list, int index)
{
    return list && index >= 0 && index < list->count ? &list->devices[index].info : NULL;
}

cl_device_id device_list_id(const clamp_device_list *list, int index)
{
    return list->devices[index].id;
}

const clamp_device_info *device_list_find(clamp_device_list *list, cl_device_id id)
{
    if (!list)
        return NULL;
    for (int i = 0; i < list->count; i++)
        if (list->devices[i].id == id)
            return &list->devices[i].info;

    struct found_device *unlisted = &list->devices[list->count];
    cl_platform_id platform = NULL;
    unlisted->id = id;
    if (!clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL) &&
        !describe(unlisted, platform, -1))
        return &unlisted->info;
    text_add(&list->message, "OpenCL could not describe the queue's device");
    return NULL;
}

const char *clamp_device_list_message(const clamp_device_list *list)
{
    return list ? list->message.chars : "the host ran out of memory while listing devices";
}

static bool contains_ignoring_case(const char *text, const char *part)
{
    for (size_t length = strlen(part); *text; text++)
        if (strncasecmp(text, part, length) == 0)
            return true;
    return false;
}

static bool matches(const clamp_device_info *info, const char *wanted)
{
    if (!*wanted)
        return true;
    if (strcasecmp(wanted, "cpu") == 0)
        return info->kind == CLAMP_DEVICE_CPU;
    if (strcasecmp(wanted, "gpu") == 0)
        return info->kind == CLAMP_DEVICE_GPU;
    /* Longer numbers are parts of names, such as 4090. */
    if (strlen(wanted) <= 2 && wanted[strspn(wanted, "0123456789")] == '\0')
        return strtol(wanted, NULL, 10) == info->index;
    return contains_ignoring_case(info->name, wanted) ||
           contains_ignoring_case(info->platform, wanted);
}

/* Discrete GPUs come before integrated ones, then CPUs; more compute units break a tie. */
static int64_t merit(const struct found_device *found)
{
    int64_t tier = found->info.kind == CLAMP_DEVICE_GPU   ? (found->shares_host_memory ? 2 : 3)
                   : found->info.kind == CLAMP_DEVICE_CPU ? 1
                                                          : 0;
    return (tier << 32) + found->info.compute_units;
}

static void explain_no_match(clamp_device_list *list, const char *wanted)
{
    struct text *message = &list->message;
    if (list->platform_count == 0) {
        text_add(message, "no OpenCL platform was found. Install a driver: pocl-opencl-icd runs on "
                          "any CPU. A driver is found through its .icd file in "
                          "/etc/OpenCL/vendors, or in the folder that OCL_ICD_VENDORS names");
    } else if (list->count == 0) {
        text_add(message, "OpenCL is installed but offers no device. Check the driver with clinfo. "
                          "PoCL needs a cache folder that it can write to: see POCL_CACHE_DIR");
    } else {
        text_add(message,
                 "no OpenCL device matches \"%.100s\". Give an index, cpu, gpu or part of "
                 "a name. There is:",
                 wanted);
        for (int i = 0; i < list->count; i++)
            text_add(message, "%s %d (%s)", i ? "," : "", i, list->devices[i].name);
        if (strcasecmp(wanted, "gpu") == 0)
            text_add(message, ". `clamp devices` explains a missing GPU");
    }
}

const clamp_device_info *clamp_device_list_choose(clamp_device_list *list, const char *wanted)
{
    if (!list)
        return NULL;
    if (!wanted)
        wanted = getenv("CLAMP_DEVICE");
    if (!wanted)
        wanted = "";

    const struct found_device *best = NULL;
    locale_t users_locale = c_locale_enter(); /* in Turkish, I is not the capital of i */
    for (int i = 0; i < list->count; i++) {
        const struct found_device *found = &list->devices[i];
        if (matches(&found->info, wanted) && (!best || merit(found) > merit(best)))
            best = found;
    }
    c_locale_leave(users_locale);
    list->message = (struct text){0};
    if (!best)
        explain_no_match(list, wanted);
    return best ? &best->info : NULL;
}

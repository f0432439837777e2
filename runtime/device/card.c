#include "device/card.h"

#include <stdlib.h>
#include <string.h>

enum { UUID = 0x106a, CAPABILITY_MAJOR = 0x4000, PCI_BUS = 0x4008, PCI_SLOT = 0x4009 };

static bool has_extension(const struct device *device, const char *name)
{
    size_t size = 0;
    clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *names = calloc(size + 1, 1);
    bool found = names && !clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, size, names, NULL) &&
                 strstr(names, name);
    free(names);
    return found;
}

static cl_uint nvidia_attribute(const struct device *device, cl_device_info what)
{
    cl_uint value = 0;
    if (has_extension(device, "cl_nv_device_attribute_query"))
        clGetDeviceInfo(device->id, what, sizeof value, &value, NULL);
    return value;
}

int card_generation(const struct device *device)
{
    return (int)nvidia_attribute(device, CAPABILITY_MAJOR);
}

void card_identify(const struct device *device, struct text *text)
{
    unsigned char uuid[16];
    if (!has_extension(device, "cl_khr_device_uuid") ||
        clGetDeviceInfo(device->id, UUID, sizeof uuid, uuid, NULL) != CL_SUCCESS) {
        text_add(text, "%u:%u", nvidia_attribute(device, PCI_BUS),
                 nvidia_attribute(device, PCI_SLOT));
        return;
    }
    for (size_t i = 0; i < sizeof uuid; i++)
        text_add(text, "%02x", uuid[i]);
}

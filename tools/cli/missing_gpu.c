/* Why OpenCL shows no GPU, from the traces that drivers leave on the host. */
#include "devices.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NVIDIA_LIBRARY "libnvidia-opencl.so.1"

static bool has_gpu(const clamp_device_list *list, const char *vendor)
{
    const clamp_device_info *info;
    for (int i = 0; (info = clamp_device_list_at(list, i)); i++)
        if (info->kind == CLAMP_DEVICE_GPU && strstr(info->vendor, vendor))
            return true;
    return false;
}

static bool names_nvidia(const char *icd_path)
{
    char line[4096];
    FILE *file = fopen(icd_path, "r");
    bool named = file && fgets(line, sizeof line, file) && strstr(line, "libnvidia-opencl");
    if (file)
        fclose(file);
    return named;
}

/* Only a folder serves both loaders: ocl-icd ignores OCL_ICD_FILENAMES, and Khronos's ignores a
 * file in OCL_ICD_VENDORS. */
static bool has_nvidia_icd(void)
{
    const char *vendors = getenv("OCL_ICD_VENDORS");
    if (!vendors || !*vendors)
        vendors = "/etc/OpenCL/vendors";
    bool found = false;
    char pattern[4096];
    glob_t files = {0};
    snprintf(pattern, sizeof pattern, "%s/*.icd", vendors);
    if (glob(pattern, 0, NULL, &files) == 0)
        for (size_t i = 0; i < files.gl_pathc; i++)
            found = found || names_nvidia(files.gl_pathv[i]);
    globfree(&files);
    return found;
}

static const char *missing_nvidia(void)
{
    /* It stays loaded, as drivers do not expect to be unloaded. */
    bool has_library = dlopen(NVIDIA_LIBRARY, RTLD_LAZY);
    bool has_device = access("/dev/nvidiactl", F_OK) == 0;
    if (!has_library)
        return !has_device ? NULL
                           : "There is an NVIDIA GPU, but its driver's " NVIDIA_LIBRARY
                             " does not load.\n"
                             "Install nvidia-opencl-icd (Debian) or the driver's libnvidia-compute "
                             "(Ubuntu).\n"
                             "Start a container with NVIDIA_DRIVER_CAPABILITIES=compute,utility.";
    if (!has_nvidia_icd())
        return "NVIDIA's OpenCL driver is installed, but no ICD file in the loader's folder names "
               "it.\n"
               "Not every loader reads OCL_ICD_FILENAMES, or a file in OCL_ICD_VENDORS.\n"
               "With no need for root:\n"
               "  mkdir -p ~/.config/opencl-vendors\n"
               "  echo " NVIDIA_LIBRARY " > ~/.config/opencl-vendors/nvidia.icd\n"
               "  export OCL_ICD_VENDORS=~/.config/opencl-vendors\n"
               "Or, as root, write that file in /etc/OpenCL/vendors and unset OCL_ICD_VENDORS.";
    if (!has_device)
        return "NVIDIA's OpenCL driver is installed, but there is no /dev/nvidiactl.\n"
               "Run nvidia-smi to load the kernel module, or start the container with --gpus all.";
    return "NVIDIA's OpenCL driver is installed, but offers no device. Check that nvidia-smi "
           "works,\n"
           "that CUDA_VISIBLE_DEVICES hides nothing and that you may write to /dev/nvidia*.\n"
           "After a driver update, reboot.";
}

const char *missing_gpu(const clamp_device_list *list)
{
    /* An integrated GPU must not hide the absence of NVIDIA's. */
    const char *nvidia = has_gpu(list, "NVIDIA") ? NULL : missing_nvidia();
    if (nvidia || has_gpu(list, ""))
        return nvidia;
    if (access("/dev/dri/renderD128", F_OK) == 0)
        return "There is a GPU, but OpenCL does not offer it. Install its driver, such as\n"
               "intel-opencl-icd or mesa-opencl-icd, and join the group that owns "
               "/dev/dri/renderD128.";
    return "No GPU was found, and no sign of a GPU's driver.";
}

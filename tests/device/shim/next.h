/* What the shim's files share. */
#ifndef SHIM_NEXT_H
#define SHIM_NEXT_H

#include "shim.h"

#include <dlfcn.h>

/* The real function. */
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* The status that this call is to fail with, or CL_SUCCESS. */
cl_int injected(const char *call, bool on_queue);

/* The body of a function that returns a status. */
#define PASS_ON(function, on_queue, ...)                                                           \
    cl_int status = injected(#function, on_queue);                                                 \
    return status ? status : NEXT(function)(__VA_ARGS__)

/* For a function that returns an object: whether it is to fail, with the status stored. */
bool refused(const char *call, cl_int *status);

/* Counts the object if there is one, and returns it. */
void *counted(void *object);

#endif

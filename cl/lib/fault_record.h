/* Shared by the host and the kernels: the first index that was out of range. */
#ifndef CL_LIB_FAULT_RECORD_H
#define CL_LIB_FAULT_RECORD_H

struct fault_record {
    int source; /* a name id; 0 while there is no fault */
    int value, limit, position;
};

#endif

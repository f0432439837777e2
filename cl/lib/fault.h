/* Reporting an index that is out of range: see runtime/device/fault.h. */
#ifndef CL_LIB_FAULT_H
#define CL_LIB_FAULT_H

#include "lib/fault_record.h"

/* A kernel's parameter, and how it is handed on to index_in_range. */
#define FAULT_SINK global struct fault_record *fault_record, int2 fault_source
#define FAULTS fault_record, fault_source

/* Whether 0 <= value < limit. If not, the fault is raised. */
static bool index_in_range(FAULT_SINK, int value, int limit, int position)
{
    if (value >= 0 && value < limit)
        return true;
    if (atomic_cmpxchg(&fault_record->source, 0, fault_source.x) == 0) {
        fault_record->value = value;
        fault_record->limit = limit;
        fault_record->position = position;
    }
    return false;
}

#endif

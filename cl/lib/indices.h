/* Reading labels and indices, which are i32 or u8. */
#ifndef CL_LIB_INDICES_H
#define CL_LIB_INDICES_H

INLINE int index_at(tensor indices, int i)
{
    return indices.dtype == U8 ? indices.data[i] : ELEMENTS(indices, int)[i];
}

#endif

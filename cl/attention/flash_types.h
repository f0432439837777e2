/* Shared by the host and cl/attention/flash_mma.cl. */
#ifndef CL_ATTENTION_FLASH_TYPES_H
#define CL_ATTENTION_FLASH_TYPES_H

#include "attention/types.h"

/* The queries or keys that a work-group keeps: 16 for each warp. */
#define FLASH_ROWS 64

/* A form's lowest two bits give the size to which keys and values are padded. */
#define FLASH_SIZE(form) ((form) % 4 == 0 ? 32 : (form) % 4 == 1 ? 64 : 128)
#define FLASH_MAX_SIZE 128
#define FLASH_BF16 4
#define FLASH_DROPOUT 8
#define FLASH_MASK 16 /* times one more than the mask's type */
#define FLASH_MASK_TYPE(form) ((form) / FLASH_MASK - 1)

/* Every row of the query, the key, the value and out_grad starts at a multiple of MMA_CHUNK. */
struct flash {
    float scale;
    struct score_rows rows;
    struct matrices query, key, value, mask, out, out_grad, query_grad, key_grad, value_grad;
};

#endif

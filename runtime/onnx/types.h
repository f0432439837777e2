/* ONNX's element types. */
#ifndef ONNX_TYPES_H
#define ONNX_TYPES_H

#include <clamp/base.h>

/* As files number them. */
enum onnx_type {
    ONNX_UNDECLARED = 0,
    ONNX_FLOAT = 1,
    ONNX_UINT8 = 2,
    ONNX_INT32 = 6,
    ONNX_INT64 = 7,
    ONNX_BOOL = 9,
    ONNX_DOUBLE = 11,
    ONNX_UINT32 = 12,
};

struct onnx_type_facts {
    const char *name;
    enum { KIND_UNSUPPORTED, KIND_FLOAT, KIND_SIGNED, KIND_UNSIGNED, KIND_BOOL } kind;
    int bytes;
    clamp_dtype dtype; /* on the device */
};

/* Takes any number. */
const struct onnx_type_facts *onnx_type_facts(int64_t type);

static inline bool onnx_is_float(int64_t type)
{
    return onnx_type_facts(type)->kind == KIND_FLOAT;
}

/* The low bits of `number`, as an integer type holds them. */
int64_t onnx_wrap(int type, int64_t number);

#endif

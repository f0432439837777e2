#include "onnx/types.h"

#include "core/util.h"

const struct onnx_type_facts *onnx_type_facts(int64_t type)
{
    static const struct onnx_type_facts table[] = {
        {"a type that is not a plain tensor of numbers"},
        {"float", KIND_FLOAT, 4, CLAMP_F32},
        {"uint8", KIND_UNSIGNED, 1, CLAMP_U8},
        {"int8", KIND_SIGNED, 1, CLAMP_I32},
        {"uint16", KIND_UNSIGNED, 2, CLAMP_I32},
        {"int16", KIND_SIGNED, 2, CLAMP_I32},
        {"int32", KIND_SIGNED, 4, CLAMP_I32},
        {"int64", KIND_SIGNED, 8, CLAMP_I32},
        {"string"},
        {"bool", KIND_BOOL, 1, CLAMP_U8},
        {"float16", KIND_FLOAT, 2, CLAMP_F16},
        {"double", KIND_FLOAT, 8, CLAMP_F32},
        {"uint32", KIND_UNSIGNED, 4, CLAMP_I32},
        {"uint64"},
        {"complex64"},
        {"complex128"},
        {"bfloat16", KIND_FLOAT, 2, CLAMP_BF16},
    };
    static const struct onnx_type_facts later = {"a quantised or unknown type"};
    return (uint64_t)type < COUNT_OF(table) ? &table[type] : &later;
}

int64_t onnx_wrap(int type, int64_t number)
{
    const struct onnx_type_facts *facts = onnx_type_facts(type);
    if (facts->kind == KIND_BOOL)
        return number != 0;
    if (facts->bytes % 8 == 0)
        return number;
    int64_t span = (int64_t)1 << (8 * facts->bytes), low = number & (span - 1);
    return facts->kind == KIND_SIGNED && low >= span / 2 ? low - span : low;
}

/* An ONNX file as protobuf-c unpacks it, and the tensors that it stores. */
#ifndef ONNX_FILE_H
#define ONNX_FILE_H

#include "io/source.h"
#include "onnx/value.h"

#include "onnx/onnx.pb-c.h"

enum { MAX_ONNX_BYTES = INT32_MAX, MAX_ONNX_NODES = 200000 };

struct onnx_file {
    struct source source;
    Onnx__Model *model; /* it has a graph */
    int64_t opset;
};

/* Close it even if this fails. */
bool onnx_file_open(struct onnx_file *file, clamp_context *ctx, const char *path);
void onnx_file_close(struct onnx_file *file);

/* A string that the file leaves out is "". */
static inline const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* NULL if there is none. */
const char *entry_value(Onnx__Entry *const *entries, size_t count, const char *key);
#define METADATA(message, key) entry_value((message)->metadata, (message)->n_metadata, key)

/* ---- stored.c ---- */

struct value *stored_value(const struct onnx_file *file, const Onnx__Tensor *stored);

/* Of a float type, straight to the device as fp32. The file's copy is freed. */
clamp_tensor *stored_weights(const struct onnx_file *file, Onnx__Tensor *stored);

#endif

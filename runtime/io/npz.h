/* NumPy's .npz: a zip archive with a .npy file for each array. A build without the feature `onnx`
 * has npz_disabled.c in place of npz.c. */
#ifndef IO_NPZ_H
#define IO_NPZ_H

#include "io/safetensors.h"

/* As safetensors_read_header. Call npz_close whatever it returns. */
bool npz_open(clamp_weights *weights);
void npz_close(clamp_weights *weights);

/* Checks the member's CRC too. NULL on failure. */
const clamp_array *npz_read_array(clamp_weights *weights, const struct weights_entry *entry);

#endif

#include "io/npz.h"

bool npz_open(clamp_weights *weights)
{
    return refuse(&weights->source,
                  "is a zip archive such as a .npz, which this build of libclamp does not read. "
                  "Build with -Donnx=enabled, or save the arrays with safetensors.numpy.save_file");
}

void npz_close(clamp_weights *weights)
{
    (void)weights;
}

const clamp_array *npz_read_array(clamp_weights *weights, const struct weights_entry *entry)
{
    (void)entry;
    npz_open(weights);
    return NULL;
}

#include "support/tiny_gpt.h"

const char *write_tiny_gpt(const char *name, const char *prefix, int64_t width,
                           const clamp_named_tensor *extra)
{
    const struct {
        const char *name;
        clamp_dims shape;
        double mean;
    } parts[] = {
        {"wte.weight", CLAMP_DIMS(256, width)},
        {"wpe.weight", CLAMP_DIMS(TINY_POSITIONS, width)},
        {"h.0.ln_1.weight", CLAMP_DIMS(width), 1},
        {"h.0.ln_1.bias", CLAMP_DIMS(width)},
        {"h.0.attn.c_attn.weight", CLAMP_DIMS(width, 3 * width)},
        {"h.0.attn.c_attn.bias", CLAMP_DIMS(3 * width)},
        {"h.0.attn.c_proj.weight", CLAMP_DIMS(width, width)},
        {"h.0.attn.c_proj.bias", CLAMP_DIMS(width)},
        {"h.0.ln_2.weight", CLAMP_DIMS(width), 1},
        {"h.0.ln_2.bias", CLAMP_DIMS(width)},
        {"h.0.mlp.c_fc.weight", CLAMP_DIMS(width, 2 * width)},
        {"h.0.mlp.c_fc.bias", CLAMP_DIMS(2 * width)},
        {"h.0.mlp.c_proj.weight", CLAMP_DIMS(2 * width, width)},
        {"h.0.mlp.c_proj.bias", CLAMP_DIMS(width)},
        {"ln_f.weight", CLAMP_DIMS(width), 1},
        {"ln_f.bias", CLAMP_DIMS(width)},
    };
    char names[COUNT_OF(parts)][64];
    clamp_named_tensor tensors[COUNT_OF(parts) + 1];
    int count = 0;
    clamp_seed(ctx, 0);
    for (; count < (int)COUNT_OF(parts); count++) {
        snprintf(names[count], sizeof names[count], "%s%s", prefix, parts[count].name);
        tensors[count] =
            (clamp_named_tensor){names[count], clamp_normal(ctx, CLAMP_F32, parts[count].shape,
                                                            parts[count].mean, 0.02)};
    }
    if (extra)
        tensors[count++] = *extra;
    const char *path = temp_path(name);
    CHECK(clamp_weights_save(ctx, path, tensors, count, NULL));
    return path;
}

const char *write_alphabet(void)
{
    char text[26 * TINY_POSITIONS + 1];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)('a' + i % 26);
    return write_temp_file("alphabet.txt", "", 0, text, sizeof text);
}

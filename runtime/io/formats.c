#include "io/formats.h"

#include <string.h>

#define MAGIC(string) string, sizeof(string) - 1
#define CONVERT_PICKLE                                                                             \
    "Loading a pickle can run any code, so libclamp never does. In Python, write weights with "    \
    "safetensors.torch.save_file and arrays with numpy.save"
#define UNPACK "is compressed in a way that libclamp does not read. Unpack it first"
#define WEB_PAGE "is a web page, which a failed download leaves behind. Get the file again"

static const struct {
    const char *magic;
    size_t size;
    const char *verdict;
} foreign[] = {
    {MAGIC("version https://git-lfs"),
     "is a Git LFS pointer, not the file that it points to. Run `git lfs pull`"},
    {MAGIC("<!"), WEB_PAGE},
    {MAGIC("<html"), WEB_PAGE},
    {MAGIC("\x89HDF"), "is an HDF5 file. Convert it to safetensors or .npy in Python"},
    {MAGIC("GGUF"), "is a GGUF file. Get the model's safetensors file"},
    {MAGIC("BZh"), UNPACK},
    {MAGIC("\xfd\x37zXZ"), UNPACK},
    {MAGIC("\x28\xb5\x2f\xfd"), UNPACK},
};

bool is_idx(const struct source *source)
{
    return source_starts_with(source, "\0\0", 2) && element_of_idx(source->start[2]) &&
           !is_safetensors(source);
}

bool is_npy(const struct source *source)
{
    return source_starts_with(source, NPY_MAGIC, NPY_MAGIC_SIZE);
}

/* The format has no magic: only the header's length, which is far below 2^32, and then JSON. */
bool is_safetensors(const struct source *source)
{
    const char *json = (const char *)source->start + 8;
    return little_endian(source->start + 4, 4) == 0 && json[strspn(json, " \t\r\n")] == '{';
}

static bool is_pickle(const struct source *source)
{
    return source->start[0] == 0x80 && source->start[1] >= 2 && source->start[1] <= 5;
}

/* By the name of the first member. */
static const char *zip_verdict(const struct source *source)
{
    const char *name = (const char *)source->start + 30;
    if (strstr(name, ".npy"))
        return "is a NumPy .npz archive. Unzip it, and name one of the .npy files inside";
    if (strstr(name, ".pkl"))
        return "is a zipped pickle from torch.save. " CONVERT_PICKLE;
    return "is a zip archive. If it is a NumPy .npz, unzip it. Otherwise it may be a pickle from "
           "torch.save. " CONVERT_PICKLE;
}

static const char *verdict(const struct source *source)
{
    if (is_safetensors(source))
        return "is a safetensors file, which holds named tensors";
    if (is_npy(source))
        return "is a .npy file, which holds one array with no name";
    if (is_idx(source))
        return "is an IDX file, which holds one array with no name";
    if (is_pickle(source))
        return "is a Python pickle. " CONVERT_PICKLE;
    if (source_starts_with(source, MAGIC("PK\3\4")))
        return zip_verdict(source);
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (source_starts_with(source, foreign[i].magic, foreign[i].size))
            return foreign[i].verdict;
    return "is damaged, cut off or of a format that libclamp does not know";
}

bool refuse_format(const struct source *source, const char *wanted)
{
    return refuse(source, "is not %s. It %s", wanted, verdict(source));
}

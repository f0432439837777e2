#include "io/formats.h"

#include <string.h>

#define MAGIC(string) string, sizeof(string) - 1
#define CONVERT_PICKLE                                                                             \
    "Loading a pickle can run any code, so libclamp never does. In Python, write weights with "    \
    "safetensors.torch.save_file and arrays with numpy.save"
#define UNPACK "is compressed in a way that libclamp does not read. Unpack it first"
#define PICTURE "is a picture. Decode the pictures in Python, and write one array with numpy.save"
#define UTF16_TEXT "is UTF-16 text. Read it in Python, and write its numbers with numpy.save"

static const struct {
    const char *magic;
    size_t size;
    const char *verdict;
} foreign[] = {
    {MAGIC("version https://git-lfs"),
     "is a Git LFS pointer, not the file that it points to. Run `git lfs pull`"},
    {MAGIC("\x89HDF"), "is an HDF5 file. Convert it to safetensors or .npy in Python"},
    {MAGIC("GGUF"), "is a GGUF file. Get the model's safetensors file"},
    {MAGIC("PAR1"), "is a Parquet table. Read it in Python, and write arrays with numpy.save"},
    {MAGIC("\x89PNG"), PICTURE},
    {MAGIC("\xff\xd8\xff"), PICTURE},
    {MAGIC("\xff\xfe"), UTF16_TEXT},
    {MAGIC("\xfe\xff"), UTF16_TEXT},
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

static const char *first_zip_member(const struct source *source)
{
    return (const char *)source->start + 30;
}

/* An archive with no members is only the record that ends it. */
bool may_be_npz(const struct source *source)
{
    return !source->inflater && (source_starts_with(source, MAGIC("PK\5\6")) ||
                                 (source_starts_with(source, MAGIC("PK\3\4")) &&
                                  !strstr(first_zip_member(source), "/data.pkl")));
}

static const char *zip_verdict(const struct source *source)
{
    const char *name = first_zip_member(source);
    if (source->inflater)
        return "is a gzipped zip archive. Unpack it with gunzip";
    if (strstr(name, ".npy"))
        return "is a NumPy .npz archive, which holds named arrays. Open it with clamp_weights_open "
               "or --data, or unzip it and name one of the .npy files inside";
    if (strstr(name, ".pkl"))
        return "is a zipped pickle from torch.save. " CONVERT_PICKLE;
    return "is a zip archive, and may be a pickle from torch.save. " CONVERT_PICKLE;
}

/* A shorter file without a whole line may be one of ours that was cut off. */
static bool is_text(const struct source *source)
{
    for (size_t i = 0; i < source->start_size; i++)
        if (source->start[i] < ' ' && (source->start[i] < '\t' || source->start[i] > '\r'))
            return false;
    return source->start_size > 5 || memchr(source->start + 1, '\n', 4);
}

static const char *text_verdict(const struct source *source)
{
    const char *text = (const char *)source->start;
    if (source_starts_with(source, MAGIC("\xef\xbb\xbf")))
        text += 3;
    text += strspn(text, " \t\r\n");
    if (*text == '{' && (strstr(text, "\"weight_map\"") || strstr(text, "\"total_") ||
                         strstr(source->path, ".index.json")))
        return "is the JSON index of a model in several shards, or what is left of one";
    if (*text == '{' || *text == '[')
        return "is JSON text, such as a model's config.json. Weights are in a .safetensors file; "
               "write arrays with numpy.save";
    if (*text == '<')
        return "is a web page, which a failed download leaves behind. Get the file again";
    return "is text, such as a CSV table. In Python, read it with numpy.loadtxt or "
           "pandas.read_csv, "
           "and write each array with numpy.save";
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
    if (is_text(source))
        return text_verdict(source);
    return "is damaged, cut off or of a format that libclamp does not know";
}

bool refuse_format(const struct source *source, const char *wanted)
{
    return refuse(source, "is not %s. It %s", wanted, verdict(source));
}

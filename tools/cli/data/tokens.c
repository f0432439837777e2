/* Texts and token ids as examples for gpt. */
#include "dataset.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_TEXT_BYTES = 2000000000 }; /* each takes five in memory */

/* The inputs and the targets are two views of the same ids, one token apart. */
static bool take_ids(struct dataset *data, const char *noun, const struct network *network)
{
    struct column *ids = data->inputs;
    if (!column_check_integers(ids, noun, 0, (double)network->classes - 1, NAN) ||
        !column_set_integers(ids, NULL, ids->values.count))
        return false;
    dataset_add_to_checksum(data, ids);
    data->class_axis = -1;
    data->target = *ids;
    data->target.integers = NULL;
    data->target.values.data = ids->integers + 1;
    data->target.values.count--;
    ids->name = "tokens";
    return true;
}

static void set_examples(struct dataset *data, int64_t count, int64_t length, int64_t stride)
{
    data->count = count;
    column_set_tensor(data->inputs, CLAMP_I32, CLAMP_DIMS(length));
    data->inputs->stride = stride;
}

static bool cut_into_windows(struct dataset *data, const char *path, int64_t tokens,
                             const struct network *network)
{
    if (tokens < 2)
        return complain("%s has %lld tokens, and it takes two to predict one", path,
                        (long long)tokens);
    int64_t length = tokens - 1 < network->input_size ? tokens - 1 : network->input_size;
    set_examples(data, (tokens - 1) / length, length, length);
    int64_t rest = (tokens - 1) % length;
    if (rest > tokens / 100)
        say("the last %lld of the %lld tokens in %s do not fill a window of %lld, and are left out",
            (long long)rest, (long long)tokens, path, (long long)length);
    return true;
}

static bool take_rows(struct dataset *data, const char *path, clamp_dims shape,
                      const struct network *network)
{
    int64_t length = shape.values[1] - 1;
    set_examples(data, shape.values[0], length, length + 1);
    return (data->count > 0 && length > 0 && length <= network->positions) ||
           complain("%s has %lld rows of %lld tokens. This model takes rows of 2 to %lld", path,
                    (long long)data->count, (long long)length + 1,
                    (long long)network->positions + 1);
}

/* Tokenizers give one text as a single row, which is a sequence if it is too long to be an example.
 */
static bool has_rows(clamp_dims shape, const struct network *network)
{
    return shape.count == 2 && (shape.values[0] != 1 || shape.values[1] <= network->positions + 1);
}

/* Reads to the end, so a pipe serves too. NULL, with errno, on failure. */
static uint8_t *read_bytes(FILE *file, int64_t *count)
{
    struct stat status;
    bool too_long = fstat(fileno(file), &status) == 0 && status.st_size > MAX_TEXT_BYTES;
    uint8_t *bytes = NULL;
    *count = 0;
    for (size_t room = 1 << 16; !too_long; room *= 2) {
        uint8_t *larger = realloc(bytes, room);
        if (!larger)
            break;
        bytes = larger;
        *count += (int64_t)fread(bytes + *count, 1, room - (size_t)*count, file);
        too_long = *count > MAX_TEXT_BYTES;
        if (ferror(file))
            break;
        if (feof(file) && !too_long)
            return bytes;
    }
    free(bytes);
    if (too_long)
        errno = EFBIG;
    return NULL;
}

/* Any bytes would train, so the likely mistakes are looked for. */
static bool check_is_text(const uint8_t *bytes, int64_t count, const char *path)
{
    if (count >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
        say("%s looks like UTF-16, so a character takes two tokens. Save it as UTF-8", path);
    if (count >= 3 && memcmp(bytes, "\x1f\x8b\x08", 3) == 0)
        return complain("%s is gzipped, and --text takes bytes as they are. Unpack it with gunzip",
                        path);
    return count < 6 || memcmp(bytes, "\x93NUMPY", 6) != 0 ||
           complain("%s is a .npy file. Give token ids with --tokens", path);
}

bool dataset_load_text(struct dataset *data, clamp_context *ctx, const char *path,
                       const struct network *network)
{
    if (!dataset_init(data, ctx, 1))
        return false;
    clamp_array text = {.dtype = CLAMP_U8};
    FILE *file = fopen(path, "rb");
    uint8_t *bytes = file ? read_bytes(file, &text.count) : NULL;
    if (!bytes && errno == EFBIG)
        complain("%s is past the limit of %d bytes for a text", path, MAX_TEXT_BYTES);
    else if (!bytes)
        complain("cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    text.data = bytes;
    column_take(data->inputs, NULL, path, NULL);
    data->inputs->values = text;
    bool taken = bytes && check_is_text(bytes, text.count, path) &&
                 cut_into_windows(data, path, text.count, network) &&
                 take_ids(data, "byte", network);
    free(bytes);
    if (taken && network->classes > 256)
        say("--text takes each byte as a token, but this model has %lld tokens. If it has a "
            "tokenizer, give its ids with --tokens",
            (long long)network->classes);
    return taken;
}

bool dataset_load_tokens(struct dataset *data, clamp_context *ctx, const char *path,
                         const struct network *network)
{
    if (!dataset_init(data, ctx, 1) ||
        !column_take(data->inputs, clamp_array_load(ctx, path), path, NULL))
        return false;
    const clamp_array *ids = &data->inputs->values;
    if (ids->shape.count > 2)
        return complain("%s has %lld axes. Tokens take one, or two for [rows, length]", path,
                        (long long)ids->shape.count);
    return (has_rows(ids->shape, network) ? take_rows(data, path, ids->shape, network)
                                          : cut_into_windows(data, path, ids->count, network)) &&
           take_ids(data, "token", network);
}

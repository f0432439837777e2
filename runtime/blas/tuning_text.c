/* Tunings as text, and the rules that they must keep. CLBlast checks none of them: a set that
 * breaks one gives wrong products and reports success. */
#include "blas/tuning.h"

#include "device/card.h"
#include "gemm/mma_types.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"
#define TUNING_NAME(name) #name,

const char *const tuning_names[] = {TUNING_FIELDS(TUNING_NAME)};

void tuning_print(const struct tuning *tuning, struct text *text)
{
    for (int i = 0; i < TUNING_FIELD_COUNT; i++)
        text_add(text, "%s%s=%lld", i ? " " : "", tuning_names[i], (long long)tuning->of[i]);
}

static bool is_switch(int field)
{
    return field == GEMMK || field == SA || field == SB || field == STRM || field == STRN ||
           field == MMA;
}

static bool read_word(struct tuning *tuning, const char *word, size_t length, struct text *why)
{
    size_t name_length = strcspn(word, "=");
    for (int i = 0; i < TUNING_FIELD_COUNT && name_length < length; i++) {
        if (strlen(tuning_names[i]) != name_length ||
            memcmp(word, tuning_names[i], name_length) != 0)
            continue;
        const char *digits = word + name_length + 1;
        size_t count = strspn(digits, "0123456789");
        int64_t least = is_switch(i) ? 0 : i >= SIDE ? 64 : 1;
        int64_t most = is_switch(i) ? 1 : i >= SIDE ? 16384 : 256;
        tuning->of[i] =
            count > 0 && digits + count == word + length ? strtoll(digits, NULL, 10) : -1;
        if (tuning->of[i] >= least && tuning->of[i] <= most)
            return true;
        text_add(why, "%s must be from %lld to %lld", tuning_names[i], (long long)least,
                 (long long)most);
        return false;
    }
    text_add(why, "\"%.*s\" is not NAME=NUMBER with a known name", (int)min64((int64_t)length, 40),
             word);
    return false;
}

static bool is_vector_width(int64_t width)
{
    return width <= 16 && (width & (width - 1)) == 0;
}

static const char *broken_rule(const int64_t *of, const struct device *device)
{
    int64_t local_size = of[MDIMC] * of[NDIMC];
    int64_t local_floats = of[KWG] * (of[SA] * of[MWG] + of[SB] * of[NWG]);
    if (!is_vector_width(of[VWM]) || !is_vector_width(of[VWN]))
        return "VWM and VWN must be 1, 2, 4, 8 or 16";
    if (of[KREG] != 1 || of[KWG] % of[KWI])
        return "KREG must be 1, and KWI must divide KWG";
    if (of[MWG] % (of[MDIMC] * of[VWM]) || of[MWG] % (of[MDIMA] * of[VWM]))
        return "MDIMC * VWM and MDIMA * VWM must divide MWG";
    if (of[NWG] % (of[NDIMC] * of[VWN]) || of[NWG] % (of[NDIMB] * of[VWN]))
        return "NDIMC * VWN and NDIMB * VWN must divide NWG";
    if (local_size % of[MDIMA] || local_size % of[NDIMB] ||
        (of[SA] && of[KWG] % (local_size / of[MDIMA])) ||
        (of[SB] && of[KWG] % (local_size / of[NDIMB])))
        return "MDIMC * NDIMC / MDIMA and MDIMC * NDIMC / NDIMB must divide KWG";
    if (of[GEMMK] &&
        (of[MWG] != of[NWG] || of[VWN] != 1 || of[SA] || of[SB] || of[STRM] || of[STRN]))
        return "GEMMK 1 needs MWG = NWG, VWN 1, and SA, SB, STRM and STRN 0";
    if (local_size > device->info->max_work_group ||
        (uint64_t)local_floats * 4 > device->info->local_memory_bytes)
        return "its work-group or local memory is too large for this device";
    if (of[MMA] && (card_generation(device) < 8 || device->shape.local_size != MMA_LOCAL_SIZE))
        return "MMA 1 needs an NVIDIA card of compute capability 8.0 or more, and GPU-shaped "
               "kernels";
    return NULL;
}

bool tuning_parse(struct tuning *tuning, const char *text, const struct device *device,
                  struct text *why)
{
    struct tuning changed = *tuning;
    while (*(text += strspn(text, SPACES))) {
        size_t length = strcspn(text, SPACES);
        if (!read_word(&changed, text, length, why))
            return false;
        text += length;
    }
    const char *rule = broken_rule(changed.of, device);
    if (rule)
        text_add(why, "%s", rule);
    else
        *tuning = changed;
    return !rule;
}

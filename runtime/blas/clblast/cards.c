/* The single-precision Xgemm parameters that CLBlast 1.7.0's database has for NVIDIA's cards of
 * compute capability 7.0 and later, as its users tuned them. C cannot read them from the library,
 * and 1.5.3 lacks most. Sets with GEMMK 1 are left out, as its batched routine gets them wrong. */
#include "blas/clblast/tuning.h"

#include <string.h>

enum { MAX_MODELS = 10 };

static const struct {
    uint8_t values[XGEMM_PARAMETER_COUNT - KWG]; /* from KWG on */
    const char *models[MAX_MODELS];
} cards[] = {
    {{32, 2, 8, 8, 64, 32, 16, 128, 1, 1, 1, 1, 2, 2},
     {"RTX 5060 Laptop GPU", "GTX 1650 SUPER", "MX450", "RTX 2050", "RTX 3060 Laptop GPU",
      "RTX 3070", "RTX 3080", "RTX 4050 Laptop GPU"}},
    {{32, 2, 16, 16, 128, 32, 8, 128, 1, 1, 1, 1, 4, 4}, {"RTX 5070 Laptop GPU"}},
    {{32, 2, 8, 8, 32, 8, 16, 128, 1, 1, 0, 1, 4, 4}, {"RTX 5070 Ti"}},
    {{32, 2, 16, 16, 64, 8, 8, 64, 1, 1, 0, 0, 4, 4},
     {"RTX 5080", "RTX 2070 Super", "RTX 3050 Ti Laptop GPU", "RTX 3090", "RTX A6000"}},
    {{32, 2, 16, 16, 64, 8, 8, 32, 1, 1, 0, 0, 4, 4}, {"Quadro GV100", "Tesla V100-PCIE-16GB"}},
    {{16, 2, 32, 8, 128, 32, 16, 128, 1, 1, 1, 0, 4, 1}, {"GTX 1650", "GTX 1650 Ti"}},
    {{16, 2, 8, 8, 32, 32, 16, 128, 0, 1, 1, 1, 2, 2}, {"RTX 2070 SUPER", "RTX 3080 Ti"}},
    {{32, 2, 8, 32, 128, 16, 8, 128, 1, 1, 1, 1, 2, 2}, {"RTX 2080 Ti", "TITAN RTX"}},
    {{16, 2, 16, 16, 128, 32, 16, 128, 1, 1, 1, 1, 1, 2}, {"Quadro T2000", "Tesla T4"}},
    {{32, 2, 8, 8, 32, 16, 16, 64, 1, 1, 0, 0, 4, 4}, {"A100-PCIE-40GB"}},
    {{32, 2, 8, 32, 128, 32, 8, 128, 0, 1, 1, 1, 4, 4}, {"RTX 3050 Laptop GPU"}},
    {{32, 2, 8, 8, 32, 8, 8, 64, 1, 1, 0, 0, 4, 4}, {"RTX 3060", "RTX 4060"}},
    {{16, 2, 8, 8, 32, 8, 16, 128, 1, 0, 1, 1, 4, 8},
     {"RTX 3070 Laptop GPU", "RTX 3070 Ti Laptop GPU", "RTX 3080 Laptop GPU", "RTX 4070 Ti",
      "RTX 4080"}},
    {{32, 2, 32, 32, 128, 8, 8, 64, 0, 1, 1, 1, 4, 4}, {"RTX 4060 Laptop GPU", "RTX 4090"}},
    {{32, 2, 32, 16, 128, 8, 8, 64, 0, 0, 0, 0, 4, 8}, {"RTX 4060 Ti"}},
};

/* Drivers differ in whether a name starts with these. */
static const char *without(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) == 0 ? name + strlen(start) : name;
}

bool clblast_card_values(const struct device *device, int64_t *values)
{
    const char *model = without(without(device->info->name, "NVIDIA "), "GeForce ");
    for (size_t card = 0; card < COUNT_OF(cards); card++) {
        for (int i = 0; i < MAX_MODELS && cards[card].models[i]; i++) {
            if (strcmp(cards[card].models[i], model) != 0)
                continue;
            for (int field = KWG; field < XGEMM_PARAMETER_COUNT; field++)
                values[field] = cards[card].values[field - KWG];
            return true;
        }
    }
    return false;
}

/* What NVIDIA's driver tells of a card. */
#ifndef DEVICE_CARD_H
#define DEVICE_CARD_H

#include "device/device.h"

/* The major number of its compute capability; 0 for any other device. */
int card_generation(const struct device *device);

/* What tells it from other cards of its model: its UUID, or with an old driver its PCI address. */
void card_identify(const struct device *device, struct text *text);

#endif

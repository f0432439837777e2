/* A GPT-2 small enough to train in a test, and text for it. */
#ifndef SUPPORT_TINY_GPT_H
#define SUPPORT_TINY_GPT_H

#include "support/program.h"

enum { TINY_POSITIONS = 16 };

/* One layer and 256 tokens, with random weights. `extra` is NULL, or one more tensor. */
const char *write_tiny_gpt(const char *name, const char *prefix, int64_t width,
                           const clamp_named_tensor *extra);

/* 26 windows of the alphabet, over and over. */
const char *write_alphabet(void);

#endif

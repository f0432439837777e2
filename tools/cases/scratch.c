#include "scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct block {
    struct block *next;
    max_align_t data[];
} * blocks;

void *or_exit(void *memory)
{
    if (!memory) {
        fputs("clamp: error: the host is out of memory for a reference\n", stderr);
        exit(1);
    }
    return memory;
}

void *scratch_new(int64_t count, size_t size)
{
    struct block *block = or_exit(calloc(1, sizeof *block + (size_t)count * size));
    block->next = blocks;
    blocks = block;
    return block->data;
}

void *scratch_copy(const void *data, size_t size)
{
    return memcpy(scratch_new(1, size), data, size);
}

void scratch_free_all(void)
{
    while (blocks) {
        struct block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

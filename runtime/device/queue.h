/* Transfers, and how far the host may run ahead of the device. */
#ifndef DEVICE_QUEUE_H
#define DEVICE_QUEUE_H

#include "device/pool.h"

/* The queue never holds more than MAX_FENCES * LAUNCHES_PER_FENCE launches. */
enum { MAX_FENCES = 32, LAUNCHES_PER_FENCE = 128 };

bool queue_open(clamp_context *ctx);
void queue_close(clamp_context *ctx);

/* Does not wait, unless `bytes` is very large. `data` may change as soon as this returns. */
bool queue_write(clamp_context *ctx, struct buffer *to, size_t offset, const void *data,
                 size_t bytes);

/* Waits for the device, and reports any fault that a kernel has raised. */
bool queue_read(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                size_t bytes);

/* Starts a read and returns its ticket. `data` must stay valid until queue_await returns for that
 * ticket or a later one, whether or not the context has failed. */
uint64_t queue_read_later(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                          size_t bytes);

/* The bare read, which looks for no faults. It blocks if `event` is NULL. */
bool queue_enqueue_read(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                        size_t bytes, cl_event *event);

/* Pauses until the ticket's command is done, while later ones keep the device busy. */
bool queue_await(clamp_context *ctx, uint64_t ticket);

/* Counts a kernel that was just enqueued, and keeps the queue's depth bounded. */
void queue_note_launch(clamp_context *ctx);

#endif

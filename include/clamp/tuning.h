/* How matmul runs on a device. `clamp tune` searches with these calls; most programs need none.
 *
 * A tuning is a line of NAME=NUMBER words: the parameters of CLBlast's Xgemm kernel, the size
 * of the blocks that it is given, and MMA, which is 1 to multiply 16-bit types on NVIDIA's tensor
 * cores. Built-in tunings and candidates have MMA=1 on a card that has them. A context starts with
 * the tuning that was stored for its device and driver, or else with a built-in one. Tunings differ
 * in the order of sums, and so in the last bits of results. */
#ifndef CLAMP_TUNING_H
#define CLAMP_TUNING_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* The strings here live as long as the context, and are NULL after an error. */
CLAMP_API const char *clamp_tuning_get(clamp_context *ctx);

/* Each tuning that is worth trying on this device, from index 0, which is the built-in one; NULL
 * past the end. */
CLAMP_API const char *clamp_tuning_candidate(clamp_context *ctx, int index);

/* Changes the numbers that `text` names. They are checked against CLBlast's rules at once, and by a
 * small product when next used. A driver may still crash on them, so try them in a child process.
 */
CLAMP_API bool clamp_tuning_set(clamp_context *ctx, const char *text);

/* Whether clamp_tuning_set would take `text`. A refusal is not an error. */
CLAMP_API bool clamp_tuning_allows(clamp_context *ctx, const char *text);

/* Keeps the context's tuning in the cache, for later contexts on the same model of device and
 * driver. MMA is kept only for this very card, and this version of the library. */
CLAMP_API bool clamp_tuning_store(clamp_context *ctx);

/* What multiplies matrices of this type, such as "CLBlast". It may compile and test kernels. */
CLAMP_API const char *clamp_matmul_path(clamp_context *ctx, clamp_dtype dtype);

CLAMP_END_DECLS

#endif

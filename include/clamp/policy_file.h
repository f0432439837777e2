/* Policy files: the changes to ops' and sites' rules (clamp/autocast.h), pins included, as text
 * that people can type. docs/formats.md has the format.
 *
 *     clamp-policy 1
 *     op    softmax         low
 *     site  conv1/conv3d#0  float    # its input is not normalised
 */
#ifndef CLAMP_POLICY_FILE_H
#define CLAMP_POLICY_FILE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* Every change in force, oldest first. Replaces the file in one step. */
CLAMP_API bool clamp_policy_save(clamp_context *ctx, const char *path);

/* Makes the file's changes in order, after the context's own. On failure nothing has changed, and
 * the error names the line. */
CLAMP_API bool clamp_policy_load(clamp_context *ctx, const char *path);

CLAMP_END_DECLS

#endif

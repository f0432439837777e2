/* Writing JSON that is always valid, and parsing it. */
#ifndef CORE_JSON_H
#define CORE_JSON_H

#include <clamp/base.h>

#include <jansson.h>

/* JSON has no NaN, infinity or bytes that are not UTF-8: those become null and '?'. */
json_t *json_of_figure(double value);
json_t *json_of_text(const char *text);

bool text_is_utf8(const char *text);

/* Frees `value`, and gives it as one line that the caller frees. A NULL value, which is what
 * Jansson makes of running out of memory, is an error. */
char *json_to_line(clamp_context *ctx, json_t *value);

/* False if the host is out of memory. Otherwise *value is NULL only for bad text, such as a key
 * that is given twice, and `error` says what is wrong. */
bool json_parse(const char *text, size_t size, json_t **value, json_error_t *error);

#endif

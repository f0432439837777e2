#include "support/test.h"

#include <stdarg.h>

bool test_check(bool held, const char *file, int line, const char *format, ...)
{
    char message[2048] = "";
    if (!held) {
        va_list args;
        va_start(args, format);
        vsnprintf(message, sizeof message, format, args);
        va_end(args);
    }
    return CU_assertImplementation(held, (unsigned)line, message, file, "", CU_FALSE);
}

bool test_near(double actual, double expected, double tolerance, const char *what, const char *file,
               int line)
{
    return test_check(is_close(actual, expected, tolerance), file, line, "%s is %.9g, not %.9g",
                      what, actual, expected);
}

bool test_values(const clamp_tensor *tensor, const double *expected, size_t count, double tolerance,
                 const char *file, int line)
{
    if (!test_check(clamp_tensor_count(tensor) == (int64_t)count, file, line,
                    "the tensor has %lld elements, not %zu. %s",
                    (long long)clamp_tensor_count(tensor), count,
                    clamp_error_message(clamp_tensor_context(tensor))))
        return false;
    double *actual = values_of(tensor);
    bool held = true;
    for (size_t i = 0; i < count && held; i++)
        held = test_check(is_close(actual[i], expected[i], tolerance), file, line,
                          "element %zu is %.9g, not %.9g", i, actual[i], expected[i]);
    free(actual);
    return held;
}

bool test_has_parts(const char *text, const char *const *parts, const char *file, int line)
{
    for (; *parts; parts++)
        if (!test_check(strstr(text, *parts), file, line, "\"%s\" is not in \"%s\"", *parts, text))
            return false;
    return true;
}

bool test_error(clamp_context *context, clamp_status status, const char *const *parts,
                const char *file, int line)
{
    const char *message = clamp_error_message(context);
    bool held =
        test_check(clamp_error(context) == status, file, line, "the status is %d, not %d: %s",
                   (int)clamp_error(context), (int)status, message) &&
        test_has_parts(message, parts, file, line);
    clamp_clear_error(context);
    return held;
}

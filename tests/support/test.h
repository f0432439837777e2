/* A thin layer over CUnit. Each test file is one program, with one shared context. */
#ifndef SUPPORT_TEST_H
#define SUPPORT_TEST_H

#include "cases/values.h"

#include <CUnit/CUnit.h>
#include <clamp/clamp.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Its buffers are poisoned and guarded. Each test runs in a scope, with seed 0, and fails if it
 * leaves an error behind. */
extern clamp_context *ctx;

/* CLAMP_TEST_SMALL=1, for Oclgrind, leaves out LARGE_TESTs. Arguments choose tests by name. */
#define TEST(name) DEFINE_TEST(name, false)
#define LARGE_TEST(name) DEFINE_TEST(name, true)
#define DEFINE_TEST(name, large)                                                                   \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        test_register(#name, name, large);                                                         \
    }                                                                                              \
    static void name(void)

void test_register(const char *name, void (*run)(void), bool large);
bool test_small_only(void);

/* Checks return whether they held, and carry on if not. */
#define CHECK(condition) CHECKF(condition, "%s", #condition)
#define CHECKF(condition, ...) test_check(condition, __FILE__, __LINE__, __VA_ARGS__)
bool test_check(bool held, const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#define CHECK_NEAR(actual, expected, tolerance)                                                    \
    test_near(actual, expected, tolerance, #actual, __FILE__, __LINE__)
#define CHECK_EQ(actual, expected) CHECK_NEAR((double)(actual), (double)(expected), 0)
bool test_near(double actual, double expected, double tolerance, const char *what, const char *file,
               int line);

/* All of a tensor's elements, in order. */
#define CHECK_VALUES(tensor, tolerance, ...)                                                       \
    test_values(tensor, (const double[]){__VA_ARGS__},                                             \
                sizeof((const double[]){__VA_ARGS__}) / sizeof(double), tolerance, __FILE__,       \
                __LINE__)
bool test_values(const clamp_tensor *tensor, const double *expected, size_t count, double tolerance,
                 const char *file, int line);

/* `text` has each of the parts, which end with NULL. */
bool test_has_parts(const char *text, const char *const *parts, const char *file, int line);

/* The context holds this error, and its message has each of the parts. Clears it. */
#define CHECK_ERROR(status, ...) CHECK_ERROR_IN(ctx, status, __VA_ARGS__)
#define CHECK_ERROR_IN(context, status, ...)                                                       \
    test_error(context, status, (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
bool test_error(clamp_context *context, clamp_status status, const char *const *parts,
                const char *file, int line);

/* A tensor from a list of numbers: VALUES(CLAMP_F16, CLAMP_DIMS(2), 1, 2), or VECTOR. */
#define VALUES(dtype, shape, ...) tensor_of(dtype, shape, (const double[]){__VA_ARGS__})
#define VECTOR(dtype, ...)                                                                         \
    VALUES(dtype, CLAMP_DIMS(sizeof((const double[]){__VA_ARGS__}) / sizeof(double)), __VA_ARGS__)
clamp_tensor *tensor_of(clamp_dtype dtype, clamp_dims shape, const double *values);

/* Whether two tensors, of any contexts, have the same type, count and bits. */
bool same_bits(const clamp_tensor *a, const clamp_tensor *b);

/* What the shared context has logged during this test, a line each, at every level. */
const char *test_log(void);

/* A path in a folder that is removed when the program ends. Valid until then. */
const char *temp_path(const char *name);

#endif

/* A program that calls CLBlast itself, beside libclamp. */
#include "interop/own.h"

#include <clblast_c.h>
#include <pthread.h>
#include <stdatomic.h>

/* Two batches at an offset, which CLBlast's indirect kernel gets wrong and its direct one right. */
enum { SIDE = 64, AREA = SIDE * SIDE, BATCHES = 2, OFFSET = 16, COUNT = OFFSET + BATCHES * AREA };

static float operand[COUNT];

static cl_device_id device_of(cl_command_queue queue)
{
    cl_device_id device = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    return device;
}

static cl_command_queue queue_in_a_new_context(void)
{
    cl_device_id device = device_of(clamp_context_queue(ctx));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    clReleaseContext(context);
    return queue;
}

/* operand @ operand^T, column-major. */
static bool own_product(cl_command_queue queue, float *product)
{
    cl_context context = context_of(queue);
    memset(product, 0, sizeof operand);
    cl_mem a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof operand, operand, NULL);
    cl_mem c = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof operand, product, NULL);
    bool ran =
        !CLBlastSgemmStridedBatched(CLBlastLayoutColMajor, CLBlastTransposeNo, CLBlastTransposeYes,
                                    SIDE, SIDE, SIDE, 1, a, OFFSET, SIDE, AREA, a, OFFSET, SIDE,
                                    AREA, 0, c, OFFSET, SIDE, AREA, BATCHES, &queue, NULL) &&
        !clEnqueueReadBuffer(queue, c, CL_TRUE, 0, sizeof operand, product, 0, NULL, NULL);
    clReleaseMemObject(a);
    clReleaseMemObject(c);
    return ran;
}

static float before[COUNT];

static void take_own_product_before(cl_command_queue queue)
{
    uint64_t random = 1;
    for (int i = 0; i < COUNT; i++)
        operand[i] = (float)random_between(&random, -1, 1);
    CHECK(own_product(queue, before));
    double last = 0;
    for (int k = 0; k < SIDE; k++)
        last += pow(operand[COUNT - 1 - k * SIDE], 2);
    CHECK_NEAR(before[COUNT - 1], last, 1e-4);
}

static bool is_as_before(cl_command_queue queue)
{
    float product[COUNT];
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): bit for bit
    return own_product(queue, product) && memcmp(product, before, sizeof before) == 0;
}

static clamp_tensor *our_product(clamp_context *context)
{
    clamp_seed(context, 1);
    clamp_tensor *x = clamp_uniform(context, CLAMP_F32, CLAMP_DIMS(3, 70, 70), -1, 1);
    return clamp_matmul(x, x);
}

struct caller {
    cl_command_queue queue;
    atomic_int calls, changed;
    atomic_bool stop;
};

static void *call_until_stopped(void *argument)
{
    struct caller *caller = argument;
    for (; !caller->stop; caller->calls++)
        caller->changed += !is_as_before(caller->queue);
    return NULL;
}

/* Its tile divides SIDE, so that CLBlast would read the program's operands without padding them. */
static const char TUNING[] = "GEMMK=0 KWG=16 KWI=1 MDIMA=1 MDIMC=1 MWG=4 NDIMB=1 NDIMC=1 NWG=4 "
                             "SA=0 SB=0 STRM=0 STRN=0 VWM=1 VWN=1";

/* libclamp opens on the program's queue, multiplies and closes, while another thread calls CLBlast
 * in another cl_context. */
static void check_the_programs_products(void)
{
    cl_command_queue shared = queue_in_a_new_context();
    struct caller caller = {queue_in_a_new_context()};
    take_own_product_before(shared);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, call_until_stopped, &caller) == 0);

    clamp_context *ours = clamp_open_queue(shared, NULL);
    CHECK(clamp_tuning_set(ours, TUNING));
    clamp_tensor *first = our_product(ours);
    CHECK(clamp_sync(ours) && is_as_before(shared));
    bool same = true;
    for (int until = caller.calls + 3; same && caller.calls < until;)
        same = same_bits(our_product(ours), first);
    CHECK(same);
    clamp_close(&ours);
    CHECK(is_as_before(shared));

    caller.stop = true;
    pthread_join(thread, NULL);
    CHECK_EQ(caller.changed, 0);
    CLBlastClearCache();
    clReleaseCommandQueue(shared);
    clReleaseCommandQueue(caller.queue);
}

TEST(the_programs_products_keep_their_bits)
{
    check_the_programs_products();
}

static void override(const char *kernel, size_t count, const char **names, const size_t *values)
{
    CHECK(CLBlastOverrideParameters(device_of(clamp_context_queue(ctx)), kernel,
                                    CLBlastPrecisionSingle, count, names, values) == 0);
}

static void override_xgemm(size_t tile, size_t kreg)
{
    const char *names[] = {"GEMMK", "MWG",   "NWG", "KWG", "KREG", "KWI", "MDIMA", "MDIMC",
                           "NDIMB", "NDIMC", "VWM", "VWN", "SA",   "SB",  "STRM",  "STRN"};
    const size_t values[COUNT_OF(names)] = {0, tile, tile, 1, kreg, 1, 1, 1, 1, 1, 1, 1};
    override("Xgemm", COUNT_OF(names), names, values);
}

/* With these the indirect kernel runs, and is right because 3 does not divide the size. */
TEST(the_programs_overrides_stay_in_force)
{
    const char *names[] = {"KWID", "MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD",
                           "PADA", "PADB",   "VWMD",   "VWND",   "WGD"};
    override("XgemmDirect", COUNT_OF(names), names, (size_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
    override("GemmRoutine", 1, (const char *[]){"XGEMM_MIN_INDIRECT_SIZE"}, (size_t[]){0});
    override_xgemm(3, 1);
    check_the_programs_products();
}

/* CLBlast accepts these parameters, and then leaves out every other term. */
TEST(the_programs_overrides_do_not_reach_our_products)
{
    clamp_tensor *first = our_product(ctx);
    override("GemmRoutine", 1, (const char *[]){"XGEMM_MIN_INDIRECT_SIZE"}, (size_t[]){0});
    override_xgemm(4, 2);
    CHECK(same_bits(our_product(ctx), first));
}

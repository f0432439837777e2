#include "support/files.h"
#include "support/program.h"

#include <sys/stat.h>

static const json_t *tensor_at(struct outcome run, size_t index)
{
    return json_array_get(json_object_get(run.json, "tensors"), index);
}

TEST(ranges_and_shares_follow_the_edges_of_fp16)
{
    const char *path = temp_path("edges");
    const clamp_named_tensor tensors[] = {
        {"edges", VECTOR(CLAMP_F32, 65519, -65520, 0x1p-25, 0x1.1p-25, 0, -1e-30, NAN, INFINITY)},
        {"wide\033[2J", VECTOR(CLAMP_BF16, -2, 0x1p20)},
    };
    CHECK(clamp_weights_save(ctx, path, tensors, 2, NULL));
    struct outcome run = CLAMP("inspect", path, "--json");
    const json_t *edges = tensor_at(run, 0), *wide = tensor_at(run, 1);
    CHECK(json_field(edges, "min") == -65520 && json_field(edges, "max") == 65519);
    CHECK(json_field(edges, "nans") == 1 && json_field(edges, "infinities") == 1);
    CHECK(json_field(edges, "fp16_overflow") == 0.125 && json_field(edges, "fp16_flushed") == 0.25);
    CHECK(json_field(wide, "min") == -2 && json_field(wide, "fp16_overflow") == 0.5);

    run = CLAMP("inspect", path);
    CHECK(strstr(run.out, "12.5%") && strstr(run.out, "edges  (1 NaN, 1 infinite)"));
    CHECK(strstr(run.out, "wide?[2J"));
}

TEST(arrays_are_listed_too)
{
    const char *path = temp_path("array");
    CHECK(clamp_npy_save(VECTOR(CLAMP_F16, -0.5, 3), path));
    const json_t *array = tensor_at(CLAMP("inspect", path, "--json"), 0);
    CHECK(json_field(array, "min") == -0.5 && json_field(array, "max") == 3);
}

TEST(an_array_is_not_taken_for_safetensors_by_its_ninth_byte)
{
    const char *path = write_file(temp_path("labels"), "\0\0\x08\1\0\0\0\1{", 9);
    CHECK_EQ(json_field(tensor_at(CLAMP("inspect", path, "--json"), 0), "max"), '{');
}

TEST(other_files_are_refused)
{
    const char *pipe = temp_path("pipe");
    CHECK(mkfifo(pipe, 0600) == 0);
    CHECK_EXIT(CLAMP("inspect", pipe), 1, "pipe or device");
    CHECK_EXIT(CLAMP("inspect", FORMAT_FIXTURE("zipped.pt")), 1, "pickle");
    CHECK_EXIT(CLAMP("inspect", "missing"), 1, "No such file");
    CHECK_EXIT(CLAMP("inspect"), 2, "the file is missing");
}

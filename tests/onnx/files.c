/* Files that are damaged, too large or reach outside their folder, and graphs made by hand. */
#include "support/files.h"
#include "onnx/file.h"

#include <sys/stat.h>
#include <unistd.h>

#define LIST(field, type, ...)                                                                     \
    .n_##field = sizeof((type[]){__VA_ARGS__}) / sizeof(type), .field = (type[])                   \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define MESSAGE(type, name, ...)                                                                   \
    (&(Onnx__##type){PROTOBUF_C_MESSAGE_INIT(&onnx__##name##__descriptor), __VA_ARGS__})
#define NODE(op, output, ...)                                                                      \
    MESSAGE(Node, node, .type = op, LIST(outputs, char *, output), __VA_ARGS__)
#define FROM(...) LIST(inputs, char *, __VA_ARGS__)
#define ENTRY(k, v) MESSAGE(Entry, entry, .key = (k), .value = (v))
#define DECLARED(id, element_type)                                                                 \
    MESSAGE(Declaration, declaration, .name = (id),                                                \
            .type = MESSAGE(Type, type,                                                            \
                            .tensor = MESSAGE(TensorType, tensor_type, .has_element = 1,           \
                                              .element = (element_type))))

/* From x to y, which have this type. */
#define GRAPH(element_type, ...)                                                                   \
    MESSAGE(Graph, graph, LIST(inputs, Onnx__Declaration *, DECLARED("x", element_type)),          \
            LIST(outputs, Onnx__Declaration *, DECLARED("y", element_type)), __VA_ARGS__)
#define NODES(...) LIST(nodes, Onnx__Node *, __VA_ARGS__)

static const char *write_graph(const char *name, Onnx__Graph *graph)
{
    const Onnx__Model *model = MESSAGE(
        Model, model, .graph = graph,
        LIST(opsets, Onnx__Opset *, MESSAGE(Opset, opset, .has_version = 1, .version = 20)));
    uint8_t *bytes = malloc(onnx__model__get_packed_size(model));
    const char *path =
        write_temp_file(name, "\x08\x0a", 2, bytes, bytes ? onnx__model__pack(model, bytes) : 0);
    free(bytes);
    return path;
}

static clamp_model *load(Onnx__Graph *graph)
{
    return clamp_onnx_load(ctx, write_graph("net.onnx", graph), NULL);
}

static clamp_tensor *run(clamp_model *model, clamp_tensor *x)
{
    return clamp_onnx_run(model, &(clamp_named_tensor){"x", x}, 1, NULL);
}

/* y = x * w, where w is two floats from byte 4 of a file on. */
static clamp_model *load_with_data_in(const char *location)
{
    Onnx__Tensor *w = MESSAGE(
        Tensor, tensor, .name = "w", LIST(dims, int64_t, 2), .has_type = 1, .type = ONNX_FLOAT,
        .has_is_external = 1, .is_external = 1,
        LIST(external, Onnx__Entry *, ENTRY("location", (char *)location), ENTRY("offset", "4")));
    Onnx__Graph *graph = GRAPH(ONNX_FLOAT, NODES(NODE("Mul", "y", FROM("x", "w"))),
                               LIST(initializers, Onnx__Tensor *, w));
    return clamp_onnx_load(ctx, write_graph("model/net.onnx", graph), NULL);
}

TEST(external_data_stays_inside_the_models_folder)
{
    CHECK(mkdir(temp_path("model"), 0700) == 0);
    const float weights[] = {3, 5};
    write_temp_file("model/data", "\x1f\x8b\x08", 4, weights, sizeof weights); /* not gzip */
    CHECK_VALUES(run(load_with_data_in("data"), VECTOR(CLAMP_F32, 1, 2)), 0, 3, 10);

    const char *outside = write_temp_file("model-2", "    ", 4, weights, sizeof weights);
    CHECK(symlink(outside, temp_path("model/link")) == 0);
    const char *const locations[] = {"../model-2", outside, "link", "../missing"};
    for (int i = 0; i < 4; i++) {
        CHECK(!load_with_data_in(locations[i]));
        CHECK_ERROR(CLAMP_ERROR_FILE, "outside the model's folder");
    }
    CHECK(!load_with_data_in("missing"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "model/missing", "must be copied with it");
    write_temp_file("model/short", "    ", 4, weights, sizeof weights - 1);
    CHECK(!load_with_data_in("short"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "ends before w does");

    /* As in Hugging Face's cache. */
    load_with_data_in("data");
    CHECK(mkdir(temp_path("snapshot"), 0700) == 0);
    CHECK(symlink("../model/net.onnx", temp_path("snapshot/net.onnx")) == 0);
    CHECK(symlink("../model/data", temp_path("snapshot/data")) == 0);
    CHECK(clamp_onnx_load(ctx, temp_path("snapshot/net.onnx"), NULL));
}

TEST(what_is_no_whole_model_is_named)
{
    struct bytes whole = file_bytes(TESTS_FOLDER "/fixtures/onnx/default_intact.onnx");
    CHECK(
        !clamp_onnx_load(ctx, write_file(temp_path("cut.onnx"), whole.data, whole.size / 2), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "cut short");
    CHECK(!clamp_onnx_load(ctx, FORMAT_FIXTURE("f4.npy"), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, ".npy", "an ONNX file");
    CHECK(!load(GRAPH(ONNX_FLOAT,
                      NODES(NODE("Neg", "y", FROM("later")), NODE("Neg", "later", FROM("x"))))));
    CHECK_ERROR(CLAMP_ERROR_FILE, "\"later\" is used before it is defined");
    CHECK(
        !load(GRAPH(ONNX_FLOAT, NODES(NODE("Neg", "y", FROM("x")), NODE("Abs", "y", FROM("x"))))));
    CHECK_ERROR(CLAMP_ERROR_FILE, "defines \"y\" twice");
}

TEST(sizes_past_the_limits_are_refused)
{
    const char *path = write_temp_file("large.onnx", "\x08\x0a", 2, "", 0);
    CHECK(truncate(path, (off_t)MAX_ONNX_BYTES + 1) == 0);
    CHECK(!clamp_onnx_load(ctx, path, NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "2 GiB");

    Onnx__Tensor *empty = MESSAGE(Tensor, tensor, .name = "w", LIST(dims, int64_t, 1000000000),
                                  .has_type = 1, .type = ONNX_FLOAT);
    CHECK(!load(GRAPH(ONNX_FLOAT, NODES(NODE("Mul", "y", FROM("x", "w"))),
                      LIST(initializers, Onnx__Tensor *, empty))));
    CHECK_ERROR(CLAMP_ERROR_FILE, "the data of w do not fill its shape");

    enum { MANY = 10 * MAX_ONNX_NODES };
    static Onnx__Node *nodes[MANY], node = ONNX__NODE__INIT;
    for (int i = 0; i < MANY; i++)
        nodes[i] = &node;
    CHECK(!load(GRAPH(ONNX_FLOAT, .n_nodes = MAX_ONNX_NODES + 1, .nodes = nodes)));
    CHECK_ERROR(CLAMP_ERROR_FILE, "200001 nodes", "the limit is 200000");
    CHECK(!load(GRAPH(ONNX_FLOAT, .n_nodes = MANY, .nodes = nodes)));
    CHECK_ERROR(CLAMP_ERROR_FILE, "times its size");
}

/* Puts a field's number and length before the bytes from *start to `end`. */
static void wrap(uint8_t **start, const uint8_t *end, int field)
{
    const long length = end - *start;
    *start -= 4;
    memcpy(*start, (uint8_t[]){field << 3 | 2, length | 128, length >> 7 | 128, length >> 14}, 4);
}

TEST(nested_graphs_are_never_entered)
{
    enum {
        GRAPH_NODES = 1,
        NODE_ATTRIBUTES = 5,
        ATTRIBUTE_GRAPH = 6,
        MODEL_GRAPH = 7,
        DEPTH = 50000
    };
    static uint8_t bytes[12 * DEPTH + 4];
    uint8_t *end = bytes + sizeof bytes, *start = end;
    for (int i = 0; i < DEPTH; i++) {
        wrap(&start, end, ATTRIBUTE_GRAPH);
        wrap(&start, end, NODE_ATTRIBUTES);
        wrap(&start, end, GRAPH_NODES);
    }
    wrap(&start, end, MODEL_GRAPH);
    CHECK(!clamp_onnx_load(
        ctx, write_temp_file("deep.onnx", "\x42\x02\x10\x14", 4, bytes, sizeof bytes), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "no output");
}

TEST(an_unknown_attribute_is_not_passed_over)
{
    Onnx__Attribute *mode = MESSAGE(Attribute, attribute, .name = "approximate", .s = "tan");
    Onnx__Graph *graph = GRAPH(ONNX_FLOAT, NODES(NODE("Gelu", "y", FROM("x"), .name = "/a/b.0/Gelu",
                                                      LIST(attributes, Onnx__Attribute *, mode))));
    CHECK(!load(graph));
    CHECK_ERROR(CLAMP_ERROR_FILE, "a.b.0/Gelu with approximate=tan");
    mode->name = "approx";
    CHECK(!load(graph));
    CHECK_ERROR(CLAMP_ERROR_FILE, "Gelu with approx");
}

TEST(integers_have_64_bits_and_never_wrap_on_their_way_back)
{
    clamp_tensor *x = VECTOR(CLAMP_I32, 100000, -3);
    CHECK_VALUES(run(load(GRAPH(ONNX_INT64, NODES(NODE("Mul", "square", FROM("x", "x")),
                                                  NODE("Div", "y", FROM("square", "x"))))),
                     x),
                 0, 100000, -3);
    run(load(GRAPH(ONNX_INT64, NODES(NODE("Mul", "y", FROM("x", "x"))))), x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "10000000000", "32 bits");
}

TEST(a_shape_that_depends_on_values_is_worked_out_each_time)
{
    clamp_model *model = load(GRAPH(ONNX_INT64, NODES(NODE("ConstantOfShape", "zeros", FROM("x")),
                                                      NODE("Shape", "y", FROM("zeros")))));
    CHECK_VALUES(run(model, VECTOR(CLAMP_I32, 2, 3)), 0, 2, 3);
    CHECK_VALUES(run(model, VECTOR(CLAMP_I32, 4, 1)), 0, 4, 1);
}

TEST(what_comes_from_integers_alone_stays_fp32)
{
    Onnx__Attribute *to_float =
        MESSAGE(Attribute, attribute, .name = "to", .has_i = 1, .i = ONNX_FLOAT);
    Onnx__Graph *graph =
        GRAPH(ONNX_INT64,
              NODES(NODE("Cast", "at", FROM("x"), LIST(attributes, Onnx__Attribute *, to_float)),
                    NODE("MatMul", "y", FROM("at", "at"))));
    graph->outputs[0] = DECLARED("y", ONNX_FLOAT);
    clamp_model *model = load(graph);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK_VALUES(run(model, VECTOR(CLAMP_I32, 2049)), 0, 2049.0 * 2049);
    clamp_autocast_end(ctx);
}

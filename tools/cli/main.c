#include "commands.h"
#include "console.h"
#include "folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"devices", command_devices, "list the OpenCL devices"},
    {"selftest", command_selftest, "check that the device gives right results"},
    {"train", command_train, "train an ONNX graph or a reference model"},
    {"audit", command_audit, "measure what mixed precision does to one batch"},
    {"run", command_run, "write an ONNX graph's outputs for a data set"},
    {"inspect", command_inspect,
     "list the tensors of a file with their ranges, or describe a graph"},
    {"bench", command_bench, "measure speed"},
    {"tune", command_tune, "find and store the fastest matmul for this device"},
};

static void print_usage(FILE *to)
{
    fputs("usage: clamp COMMAND [FLAGS]\n\n", to);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(to, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fputs("\n`clamp COMMAND --help` lists a command's flags.\n", to);
}

static char temporary_cache[] = "/tmp/clamp-pocl-XXXXXX";

static void remove_temporary_cache(void)
{
    remove_folder(temporary_cache);
}

static bool can_make_folder(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return access(path, W_OK | X_OK) == 0;
}

/* PoCL offers no device unless it can write to its cache. A library must not change the
 * environment, but a program may. */
static void give_pocl_a_cache(void)
{
    const char *base = getenv("XDG_CACHE_HOME"), *below = "";
    if (!base || !*base) {
        base = getenv("HOME");
        below = "/.cache";
    }
    if (!base || getenv("POCL_CACHE_DIR"))
        return;
    char path[4096];
    snprintf(path, sizeof path, "%s%s/pocl/", base, below);
    if (can_make_folder(path) || !mkdtemp(temporary_cache))
        return;
    say("cannot write to %s%s, so kernels are compiled afresh on every run", base, below);
    setenv("POCL_CACHE_DIR", temporary_cache, 1);
    atexit(remove_temporary_cache);
}

static int run(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            give_pocl_a_cache();
            return commands[i].run(argc - 2, argv + 2);
        }
    }
    if (strcmp(name, "--version") == 0) {
        printf("clamp %s\n", clamp_version());
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return EXIT_DONE;
    }
    if (*name)
        note_failure("there is no command \"%s\"", name);
    print_usage(stderr);
    return EXIT_USAGE;
}

/* Parsing ends at the first mistake, which may come before the flag. */
static bool asks_for_json(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--json") == 0)
            return true;
    return false;
}

int main(int argc, char **argv)
{
    int status = run(argc, argv);
    if (status == EXIT_USAGE)
        finish(NULL, NULL, asks_for_json(argc, argv));
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    perror("clamp: cannot write the output");
    return EXIT_FAILED;
}

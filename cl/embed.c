/* Build-time helper: `embed OUT.c FOLDER FILE...` writes the table that device/sources.h declares.
 * Each file is named by its path within the folder. */
#include <stdbool.h>
#include <stdio.h>

static bool write_array(FILE *out, int index, const char *folder, const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *in = fopen(path, "rb");
    if (!in)
        return false;
    fprintf(out, "static const unsigned char file%d[] = {", index);
    for (int byte = fgetc(in); byte != EOF; byte = fgetc(in))
        fprintf(out, byte == '\n' ? "%d,\n" : "%d,", byte);
    fputs("0};\n", out);
    bool ok = !ferror(in);
    fclose(in);
    return ok;
}

int main(int argc, char **argv)
{
    FILE *out = argc > 2 ? fopen(argv[1], "w") : NULL;
    if (!out) {
        fputs("usage: embed OUT.c FOLDER FILE...\n", stderr);
        return 1;
    }
    bool ok = true;
    fputs("#include \"device/sources.h\"\n", out);
    for (int i = 3; i < argc && ok; i++) {
        ok = write_array(out, i, argv[2], argv[i]);
        if (!ok)
            perror(argv[i]);
    }
    fputs("const struct embedded_file embedded_files[] = {\n", out);
    for (int i = 3; i < argc; i++)
        fprintf(out, "{\"%s\", file%d},\n", argv[i], i);
    fputs("{NULL, NULL}};\n", out);
    return fclose(out) == 0 && ok ? 0 : 1;
}

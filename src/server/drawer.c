#include "server/drawer.h"

#include "base/file.h"
#include "base/text.h"

#define EXTENSION ".json"

enum { MOST_NAME = 120, MOST_BYTES = 16 << 20 };

static char *path_of(lamna_drawer drawer, const char *name, lamna_error *err) {
    if (*name && *name != '.' && strlen(name) <= MOST_NAME && !strpbrk(name, "/\\") &&
        lamna_is_printable(name))
        return lamna_format(err, "%s/%s/%s" EXTENSION, drawer.output, drawer.folder, name);
    lamna_error_set(err, LAMNA_INVALID,
                    "a %s's name is one line of up to %d bytes, without a slash or a first dot",
                    drawer.what, MOST_NAME);
    return NULL;
}

static char *find(lamna_drawer drawer, const char *name, lamna_error *err) {
    char *path = path_of(drawer, name, err);
    if (!path || lamna_path_is_within(path, drawer.output)) return path;
    lamna_free(path);
    lamna_error_set(err, LAMNA_NOT_FOUND, "there is no such %s", drawer.what);
    return NULL;
}

bool lamna_drawer_read(lamna_drawer drawer, const char *name, lamna_buffer *out, lamna_error *err) {
    char *path = find(drawer, name, err);
    bool ok = path && lamna_file_read(path, MOST_BYTES, out, err) && lamna_buffer_check(out, err);
    lamna_free(path);
    return ok;
}

bool lamna_drawer_write(lamna_drawer drawer, const char *name, const char *text, lamna_error *err) {
    char *path = path_of(drawer, name, err);
    char *folder = path ? lamna_format(err, "%s/%s", drawer.output, drawer.folder) : NULL;
    bool ok = folder && lamna_folder_create(folder, err) &&
              lamna_file_write(path, text, strlen(text), LAMNA_REPLACE, err);
    lamna_free(folder);
    lamna_free(path);
    return ok;
}

bool lamna_drawer_remove(lamna_drawer drawer, const char *name, lamna_error *err) {
    char *path = find(drawer, name, err);
    if (path) lamna_file_remove(path);
    bool ok = path && (!lamna_file_exists(path) ||
                       lamna_fail(err, LAMNA_IO, "%s cannot be removed; check its folder", path));
    lamna_free(path);
    return ok;
}

typedef struct {
    lamna_drawer drawer;
    void (*visit)(void *context, const char *name, const char *text);
    void *context;
} rummage;

static bool visit_file(void *context, const char *file, lamna_error *err) {
    const rummage *r = context;
    if (!lamna_ends_with(file, EXTENSION)) return true;
    char *name = lamna_format(err, "%.*s", (int)(strlen(file) - strlen(EXTENSION)), file);
    lamna_buffer text = {0};
    if (name && lamna_drawer_read(r->drawer, name, &text, NULL))
        r->visit(r->context, name, text.data);
    lamna_buffer_release(&text);
    lamna_free(name);
    return true;
}

void lamna_drawer_list(lamna_drawer drawer,
                       void (*visit)(void *context, const char *name, const char *text),
                       void *context) {
    char *folder = lamna_format(NULL, "%s/%s", drawer.output, drawer.folder);
    if (folder) lamna_folder_list(folder, visit_file, &(rummage){drawer, visit, context}, NULL);
    lamna_free(folder);
}

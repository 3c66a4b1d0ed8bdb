#include "cluster/identity.h"

#include "base/file.h"
#include "base/system.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEPTH = 3, FORMAT = 1 };

struct lamna_hashed {
    lamna_hash path, state, content;
};

typedef struct {
    bool reads; // the files' bytes go into the hash, and otherwise their sizes and times
    lamna_hash hash;
    uint64_t bytes;
    const char *root, *folder;
    int depth;
} survey;

// A folder's pictures and notes are left out, so a copy without them is the same model.
static bool counts(const char *name) {
    static const char *const endings[] = {".safetensors", ".bin",  ".ckpt", ".pt",
                                          ".pth",         ".irpa", ".json", "merges.txt"};
    for (size_t i = 0; i < LAMNA_COUNT(endings); i++)
        if (lamna_ends_with(name, endings[i])) return true;
    return false;
}

static bool visit(void *context, const char *name, lamna_error *err);

static bool take_in(survey *s, const char *path, lamna_error *err) {
    lamna_file_info info;
    if (!lamna_file_stat(path, &info))
        return s->depth > 0 || lamna_fail(err, LAMNA_NOT_FOUND, "%s: no such file or folder", path);
    if (info.is_folder) {
        const char *outer = s->folder;
        s->folder = path;
        bool ok = s->depth++ == MOST_DEPTH || lamna_folder_list(path, visit, s, err);
        s->depth--;
        s->folder = outer;
        return ok;
    }
    if (s->depth > 0 && !counts(path)) return true;

    s->hash = lamna_hash_text(s->hash, path + strlen(s->root));
    s->bytes += info.size;
    if (!s->reads) {
        s->hash = lamna_hash_number(lamna_hash_number(s->hash, (int64_t)info.size), info.modified);
        return true;
    }
    lamna_mapping file = {0};
    if (!lamna_file_map(path, &file, err)) return false;
    s->hash = lamna_hash_bytes(s->hash, file.data, file.size);
    lamna_file_unmap(&file);
    return true;
}

static bool visit(void *context, const char *name, lamna_error *err) {
    survey *s = context;
    if (*name == '.') return true;
    char *path = lamna_format(err, "%s/%s", s->folder, name);
    bool ok = path && take_in(s, path, err);
    lamna_free(path);
    return ok;
}

// What the cache folder holds for a path. The seal tells a damaged entry, or another format's.
typedef struct {
    lamna_hash content, seal;
} entry;

static entry entry_for(const struct lamna_hashed *h, lamna_hash content) {
    lamna_hash seal = lamna_hash_number(h->state, FORMAT);
    return (entry){content, lamna_hash_bytes(seal, &content, sizeof content)};
}

static bool recall(const char *file, struct lamna_hashed *h) {
    lamna_buffer bytes = {0};
    entry found = {0};
    if (lamna_file_read(file, sizeof found, &bytes, NULL)) memcpy(&found, bytes.data, bytes.size);
    lamna_buffer_release(&bytes);
    h->content = found.content;
    return lamna_hash_equal(found.seal, entry_for(h, found.content).seal);
}

// A cache that cannot be written only costs time.
static bool hash_content(const char *path, struct lamna_hashed *h, lamna_error *err) {
    char *cache = lamna_cache_folder(NULL);
    char *folder = cache ? lamna_format(NULL, "%s/hashes", cache) : NULL;
    char *file = folder ? lamna_format(NULL, "%s/%s", folder, lamna_hash_hex(h->path).text) : NULL;
    survey s = {true, .root = path};
    bool ok = true;
    if (!(file && recall(file, h)) && (ok = take_in(&s, path, err))) {
        const entry made = entry_for(h, h->content = s.hash);
        if (file && lamna_folder_create(folder, NULL))
            lamna_file_write(file, &made, sizeof made, LAMNA_DISPOSABLE, NULL);
    }
    lamna_free(file);
    lamna_free(folder);
    lamna_free(cache);
    return ok;
}

static bool content_of(lamna_identities *all, const survey *look, lamna_hash *out,
                       lamna_error *err) {
    struct lamna_hashed h = {lamna_hash_text((lamna_hash){0}, look->root), look->hash};
    size_t at = 0;
    while (at < all->known.count && !lamna_hash_equal(all->known.items[at].path, h.path)) at++;
    if (at == all->known.count || !lamna_hash_equal(all->known.items[at].state, h.state)) {
        if (!hash_content(look->root, &h, err) ||
            (at == all->known.count && !LAMNA_PUSH(all->known, err, h)))
            return false;
        all->known.items[at] = h;
    }
    *out = all->known.items[at].content;
    return true;
}

// Gives an empty identity to weights that do not have the `wanted` size, where there is one.
static bool identify(lamna_identities *all, const char *name, const uint64_t *wanted,
                     lamna_identity *out, lamna_error *err) {
    survey look = {.root = name};
    lamna_hash hash = lamna_hash_text((lamna_hash){0}, name);
    *out = (lamna_identity){0};
    if (*name == '/' && !take_in(&look, name, err)) return false;
    if (wanted && look.bytes != *wanted) return true;
    if (*name == '/' && !content_of(all, &look, &hash, err)) return false;
    snprintf(out->text, sizeof out->text, "%s-%" PRIu64, lamna_hash_hex(hash).text, look.bytes);
    return true;
}

bool lamna_identify(lamna_identities *all, const char *name, lamna_identity *out,
                    lamna_error *err) {
    return identify(all, name, NULL, out, err);
}

bool lamna_is_identical(lamna_identities *all, const char *name, const char *identity) {
    const char *dash = strchr(identity, '-');
    const uint64_t bytes = dash ? strtoull(dash + 1, NULL, 10) : 0;
    lamna_identity own;
    return dash && identify(all, name, &bytes, &own, NULL) && strcmp(own.text, identity) == 0;
}

void lamna_identities_release(lamna_identities *all) {
    lamna_free(all->known.items);
    *all = (lamna_identities){0};
}

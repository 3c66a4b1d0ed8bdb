#include "studio/gallery.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/unicode.h"
#include "studio/formats.h"
#include "studio/sidecar.h"

#include <lamna/image.h>
#include <strings.h>

#define INPUTS ".inputs/"

enum { MOST_DEPTH = 4, MOST_READ = 2000, THUMBNAIL_SIDE = 256, THUMBNAIL_QUALITY = 85 };

static bool is_picture_name(const char *name) {
    static const char *const extensions[] = {".png", ".jpg", ".jpeg", ".webp"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < LAMNA_COUNT(extensions); i++)
        if (strcasecmp(dot, extensions[i]) == 0) return true;
    return false;
}

bool lamna_gallery_open(const char *folder, const char *file, lamna_mapping *out,
                        lamna_error *err) {
    char *path = lamna_format(err, "%s/%s", folder, file);
    if (!path) return false;
    bool ok = (*file != '.' || lamna_after(file, INPUTS)) && !strstr(file, "/.") &&
              is_picture_name(file) && lamna_path_is_within(path, folder) &&
              lamna_file_map(path, out, NULL) && lamna_image_format_of(out->data, out->size);
    lamna_free(path);
    if (!ok) lamna_file_unmap(out);
    return ok || lamna_fail(err, LAMNA_NOT_FOUND, "the gallery has no such picture");
}

bool lamna_gallery_add_input(const char *folder, const char *name, const lamna_buffer *picture,
                             char **file, lamna_error *err) {
    static const char *const extensions[] = {
        [LAMNA_FORMAT_PNG] = "png", [LAMNA_FORMAT_JPEG] = "jpg", [LAMNA_FORMAT_WEBP] = "webp"};
    lamna_bitmap *whole = NULL;
    if (!lamna_image_decode(picture->data, picture->size, LAMNA_PIXELS_RGB, &whole, err))
        return false;
    lamna_image_free(whole);

    lamna_hash_name hash =
        lamna_hash_hex(lamna_hash_bytes((lamna_hash){0}, picture->data, picture->size));
    *file = lamna_format(err, INPUTS "%s.%s", name ? name : hash.text,
                         extensions[lamna_image_format_of(picture->data, picture->size)]);
    char *inputs = *file ? lamna_format(err, "%s/" INPUTS, folder) : NULL;
    char *path = inputs ? lamna_format(err, "%s/%s", folder, *file) : NULL;
    bool ok = path && lamna_folder_create(inputs, err) &&
              (lamna_file_exists(path) ||
               lamna_file_write(path, picture->data, picture->size, LAMNA_REPLACE, err));
    lamna_free(inputs);
    lamna_free(path);
    return ok;
}

typedef struct {
    lamna_gallery *gallery;
    const lamna_gallery_query *query;
    lamna_buffer words; // folded, each with a NUL after it
    size_t shown, read;
    char *last; // set once the page is full
} tour;

static bool matches(const tour *t, const char *text) {
    for (size_t at = 0; at < t->words.size; at += strlen(t->words.data + at) + 1)
        if (!strstr(text, t->words.data + at)) return false;
    return true;
}

// What a search looks at, folded.
static bool describe(const lamna_exhibit *exhibit, lamna_buffer *out, lamna_error *err) {
    const char *const *values = exhibit->settings->values;
    const char *model = values[LAMNA_SET_MODEL];
    if (model && *model == '/') model = strrchr(model, '/');
    const char *const texts[] = {values[LAMNA_SET_PROMPT], model, values[LAMNA_SET_SEED],
                                 exhibit->file};
    for (size_t i = 0; i < LAMNA_COUNT(texts); i++) {
        lamna_append_folded(out, texts[i] ? texts[i] : "");
        lamna_append(out, " ", 1);
    }
    return lamna_buffer_check(out, err);
}

static bool show(tour *t, const char *file, lamna_file_info info, lamna_error *err) {
    lamna_settings settings = {0};
    lamna_mapping picture = {0};
    bool is_picture = lamna_gallery_open(t->gallery->folder, file, &picture, NULL);
    // It is shown even where it has no settings.
    if (is_picture && !lamna_settings_read(&settings, picture.data, picture.size, NULL))
        lamna_sidecar_read(t->gallery->folder, file, &settings);
    lamna_file_unmap(&picture);
    if (!is_picture) return true;

    const lamna_exhibit exhibit = {file, info, &settings};
    lamna_buffer text = {0};
    bool ok = !t->words.size || describe(&exhibit, &text, err);
    if (ok && t->words.size) lamna_index_note(&t->gallery->index, file, info, text.data);
    if (ok && matches(t, text.data)) {
        t->query->visit(t->query->context, &exhibit);
        t->shown++;
    }
    lamna_buffer_release(&text);
    lamna_settings_release(&settings);
    if (!ok || (++t->read < MOST_READ && t->shown < t->query->limit && !t->gallery->is_closing))
        return ok;
    return (t->last = lamna_strdup(file, err)) != NULL;
}

typedef struct {
    const tour *tour;
    LAMNA_LIST(const char *) names;
    lamna_pool pool;
} listing;

static bool may_match(void *context, const char *text) {
    return matches(((const listing *)context)->tour, text);
}

static bool collect(void *context, const char *name, lamna_error *err) {
    listing *l = context;
    if (*name == '.' || !lamna_is_printable(name)) return true;
    const char *copy = lamna_pool_strdup(&l->pool, name, err);
    return copy && LAMNA_PUSH(l->names, err, copy);
}

static const char *within(const tour *t, const char *path) {
    return path + strlen(t->gallery->folder) + 1;
}

static void list(listing *l, const char *folder) {
    const lamna_sieve sieve = {is_picture_name, may_match, collect, l};
    const tour *t = l->tour;
    if (t->words.size && lamna_index_sift(&t->gallery->index, within(t, folder), &sieve)) return;
    l->names.count = 0;
    lamna_folder_list(folder, collect, l, NULL); // a folder that cannot be read holds nothing
}

// `after` is what remains of the query's within this folder, or NULL once that has been passed.
static bool walk(tour *t, const char *place, const char *after, int depth, lamna_error *err) {
    listing l = {t};
    char *folder = lamna_format(err, "%s/", place);
    if (folder) list(&l, folder);
    size_t size = after ? strcspn(after, "/") : 0;
    bool ok = folder != NULL;
    for (size_t i = l.names.count; ok && !t->last && i-- > 0;) {
        const char *name = l.names.items[i];
        int order = after ? strncmp(name, after, size) : -1;
        if (order > 0 || (order == 0 && (name[size] || !after[size]))) continue;

        lamna_file_info info;
        char *path = lamna_format(err, "%s%s", folder, name);
        ok = path != NULL;
        if (ok && lamna_file_stat(path, &info)) {
            if (!info.is_folder)
                ok = show(t, within(t, path), info, err);
            else if (depth < MOST_DEPTH && lamna_path_is_within(path, t->gallery->folder))
                ok = walk(t, path, order == 0 ? after + size + 1 : NULL, depth + 1, err);
        }
        lamna_free(path);
    }
    lamna_free(folder);
    lamna_free(l.names.items);
    lamna_pool_release(&l.pool);
    return ok;
}

bool lamna_gallery_page(lamna_gallery *gallery, const lamna_gallery_query *query, char **next,
                        lamna_error *err) {
    tour t = {gallery, query};
    if (query->words) lamna_append_folded(&t.words, query->words);
    for (size_t i = 0; i < t.words.size; i++)
        if (t.words.data[i] == ' ') t.words.data[i] = '\0';
    const char *after = query->after && *query->after ? query->after : NULL;
    bool ok = lamna_buffer_check(&t.words, err) && walk(&t, gallery->folder, after, 0, err);
    lamna_buffer_release(&t.words);
    *next = t.last;
    return ok;
}

static void ignore(void *context, const lamna_exhibit *exhibit) {
    (void)context;
    (void)exhibit;
}

// A search reads what the index does not know, so one that finds nothing fills it.
static void *read_all(void *context) {
    lamna_gallery *gallery = context;
    char *after = NULL;
    do {
        const lamna_gallery_query query = {"\x01\x02", after, SIZE_MAX, ignore};
        char *next = NULL;
        lamna_gallery_page(gallery, &query, &next, NULL);
        lamna_free(after);
        after = next;
    } while (after && !gallery->is_closing);
    lamna_free(after);
    gallery->is_reading = false;
    return NULL;
}

// Where no thread starts, the searches fill the index.
static void start_reader(lamna_gallery *gallery) {
    gallery->is_closing = false;
    gallery->is_reading = true;
    if (!lamna_thread_start(&gallery->reader, read_all, gallery, NULL)) gallery->is_reading = false;
}

static void stop_reader(lamna_gallery *gallery) {
    gallery->is_closing = true;
    lamna_thread_join(&gallery->reader);
}

void lamna_gallery_start(lamna_gallery *gallery, const char *folder, lamna_log *log) {
    gallery->folder = folder;
    lamna_lock_init(&gallery->lock);
    lamna_index_open(&gallery->index, folder, log);
    start_reader(gallery);
}

void lamna_gallery_rebuild(lamna_gallery *gallery) {
    lamna_lock_enter(&gallery->lock);
    stop_reader(gallery);
    lamna_index_clear(&gallery->index);
    start_reader(gallery);
    lamna_lock_leave(&gallery->lock);
}

void lamna_gallery_stop(lamna_gallery *gallery) {
    if (!gallery->folder) return;
    stop_reader(gallery);
    lamna_index_close(&gallery->index);
    lamna_lock_destroy(&gallery->lock);
}

// Averages squares of `factor` pixels in place. On the host, since the device belongs to the jobs.
static void shrink(lamna_bitmap *b, int factor) {
    int width = LAMNA_MAX(b->width / factor, 1), height = LAMNA_MAX(b->height / factor, 1);
    int across = LAMNA_MIN(factor, b->width), down = LAMNA_MIN(factor, b->height);
    for (int i = 0; i < width * height * 3; i++) {
        int left = i / 3 % width * factor, top = i / 3 / width * factor;
        int64_t sum = 0;
        for (int y = top; y < top + down; y++)
            for (int x = left; x < left + across; x++)
                sum += b->pixels[(y * b->width + x) * 3 + i % 3];
        b->pixels[i] = (uint8_t)(sum / across / down);
    }
    b->width = width;
    b->height = height;
}

static bool make_thumbnail(const lamna_mapping *picture, lamna_buffer *out, lamna_error *err) {
    lamna_bitmap *b = NULL;
    if (!lamna_image_decode(picture->data, picture->size, LAMNA_PIXELS_RGB, &b, err)) return false;
    int factor = LAMNA_MAX(b->width, b->height) / THUMBNAIL_SIDE;
    if (factor > 1) shrink(b, factor);
    const lamna_image image = {sizeof image, b->width, b->height, b->pixels};
    void *data = NULL;
    size_t size = 0;
    bool ok = lamna_image_encode(&image, LAMNA_FORMAT_JPEG, THUMBNAIL_QUALITY, &data, &size, err);
    if (ok) lamna_append(out, data, size);
    lamna_image_free(data);
    lamna_image_free(b);
    return ok && lamna_buffer_check(out, err);
}

bool lamna_gallery_thumbnail(lamna_gallery *gallery, const char *file, lamna_buffer *out,
                             lamna_error *err) {
    char *path = lamna_format(err, "%s/%s", gallery->folder, file);
    lamna_mapping picture = {0};
    lamna_file_info info = {0};
    bool ok = path && lamna_gallery_open(gallery->folder, file, &picture, err);
    if (ok) lamna_file_stat(path, &info);
    if (ok && !lamna_index_find_thumbnail(&gallery->index, file, info, out) &&
        (ok = make_thumbnail(&picture, out, err)))
        lamna_index_keep_thumbnail(&gallery->index, file, info, out);
    lamna_file_unmap(&picture);
    lamna_free(path);
    return ok && lamna_buffer_check(out, err);
}

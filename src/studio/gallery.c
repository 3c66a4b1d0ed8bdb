#include "studio/gallery.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/unicode.h"
#include "studio/formats.h"
#include "studio/sidecar.h"

#include <ctype.h>
#include <lamna/image.h>
#include <stdlib.h>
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
    if (*within(t, folder) && !lamna_path_is_within(folder, t->gallery->folder)) return;
    if (t->words.size && lamna_index_sift(&t->gallery->index, within(t, folder), &sieve)) return;
    l->names.count = 0;
    lamna_folder_list(folder, collect, l, NULL); // a folder that cannot be read holds nothing
}

static void release_listing(listing *l) {
    lamna_free(l->names.items);
    lamna_pool_release(&l->pool);
}

// By its name alone, since a folder may hold too many files to ask after each.
static bool may_be_folder(const char *name) {
    return !is_picture_name(name) && !lamna_ends_with(name, ".json") &&
           !lamna_ends_with(name, ".txt");
}

// `after` is what remains of the query's within this folder, or NULL once that has been passed.
// `depths` is how much deeper it may go.
static bool walk(tour *t, const char *folder, const listing *l, const char *after, int depths,
                 lamna_error *err) {
    size_t size = after ? strcspn(after, "/") : 0;
    bool ok = true;
    for (size_t i = l->names.count; ok && !t->last && i-- > 0;) {
        const char *name = l->names.items[i];
        int order = after ? strncmp(name, after, size) : -1;
        if (order > 0 || (order == 0 && (name[size] || !after[size]))) continue;

        const bool is_file = !may_be_folder(name);
        char *path = lamna_format(err, "%s%s%s", folder, name, is_file ? "" : "/");
        lamna_file_info info;
        ok = path != NULL;
        if (ok && is_picture_name(name) && lamna_file_stat(path, &info)) {
            ok = show(t, within(t, path), info, err);
        } else if (ok && !is_file && depths > 0 && lamna_is_folder(path)) {
            listing inner = {t};
            list(&inner, path);
            ok = walk(t, path, &inner, order == 0 ? after + size + 1 : NULL, depths - 1, err);
            release_listing(&inner);
        }
        lamna_free(path);
    }
    return ok;
}

// A folder that is named after a day, with all that lies below it; or any other, without.
typedef struct {
    const char *path; // within the output folder; the room's is the first `size` bytes
    size_t size;
    int depth;
    char day[9]; // YYYYMMDD, or empty

    char *folder;    // from the root
    listing listing; // of a day, only once it is visited
} room;

// From "20240501/..." or "2024-05-01/...".
static void read_day(const char *name, char day[9]) {
    size_t count = 0;
    for (; isdigit((unsigned char)*name) && count < 8; name++) {
        day[count++] = *name;
        name += name[1] == '-' && (count == 4 || count == 6);
    }
    day[count == 8 && *name == '/' ? 8 : 0] = '\0';
}

static room room_of(const char *path) {
    room r = {path};
    for (const char *slash; !*r.day && (slash = strchr(path + r.size, '/')); r.depth++) {
        read_day(path + r.size, r.day);
        r.size = (size_t)(slash + 1 - path);
    }
    return r;
}

// The latest day first, and within a day Lamna's own folder, which lies at the top.
static int by_turn(const void *first, const void *second) {
    const room *a = first, *b = second;
    int order = strcmp(b->day, a->day);
    if (order == 0 && *a->day) order = a->depth - b->depth;
    if (order == 0) order = memcmp(b->path, a->path, LAMNA_MIN(a->size, b->size));
    return order != 0 ? order : (b->size > a->size) - (b->size < a->size);
}

typedef LAMNA_LIST(room) room_list;

// Takes the folder, which is NULL where making its name has failed.
static bool survey(const tour *t, char *folder, room_list *rooms, lamna_error *err) {
    if (!folder) return false;
    room r = room_of(within(t, folder));
    r.folder = folder;
    r.listing.tour = t;
    if (!*r.day) list(&r.listing, folder);
    bool ok = true;
    for (size_t i = 0; ok && r.depth < MOST_DEPTH && i < r.listing.names.count; i++) {
        const char *name = r.listing.names.items[i];
        if (!may_be_folder(name)) continue;
        char *inner = lamna_format(err, "%s%s/", folder, name);
        if (inner && !lamna_is_folder(inner))
            lamna_free(inner);
        else
            ok = survey(t, inner, rooms, err);
    }
    if (ok && LAMNA_PUSH(*rooms, err, r)) return true;
    release_listing(&r.listing);
    lamna_free(folder);
    return false;
}

// AUTOMATIC1111 keeps a day in several folders, one for each tool, so paths alone do not sort by
// age.
static bool visit_rooms(tour *t, const char *after, lamna_error *err) {
    room_list rooms = {0};
    const room resumed = room_of(after ? after : "");
    bool ok = survey(t, lamna_format(err, "%s/", t->gallery->folder), &rooms, err);
    if (ok) qsort(rooms.items, rooms.count, sizeof(room), by_turn);
    for (size_t i = 0; i < rooms.count; i++) {
        room *r = &rooms.items[i];
        const int order = after ? by_turn(r, &resumed) : 1;
        if (ok && !t->last && order >= 0) {
            if (*r->day) list(&r->listing, r->folder);
            ok = walk(t, r->folder, &r->listing, order == 0 ? after + r->size : NULL,
                      *r->day ? MOST_DEPTH - r->depth : 0, err);
        }
        release_listing(&r->listing);
        lamna_free(r->folder);
    }
    lamna_free(rooms.items);
    return ok;
}

bool lamna_gallery_page(lamna_gallery *gallery, const lamna_gallery_query *query, char **next,
                        lamna_error *err) {
    tour t = {gallery, query};
    if (query->words) lamna_append_folded(&t.words, query->words);
    for (size_t i = 0; i < t.words.size; i++)
        if (t.words.data[i] == ' ') t.words.data[i] = '\0';
    const char *after = query->after && *query->after ? query->after : NULL;
    bool ok = lamna_buffer_check(&t.words, err) && visit_rooms(&t, after, err);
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

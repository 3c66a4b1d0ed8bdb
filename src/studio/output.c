#include "studio/output.h"

#include "base/file.h"
#include "base/ledger.h"
#include "base/system.h"
#include "base/text.h"
#include "studio/formats.h"

#include <strings.h>

enum { PROMPT_LETTERS = 15, LONGEST_NAME = 240 };

static bool has_extension(const char *path, const char *extension) {
    size_t size = strlen(path), wanted = strlen(extension);
    return size >= wanted && strcasecmp(path + size - wanted, extension) == 0;
}

// Cuts the last part off in place. What is left ends in a slash, or is empty.
static void go_up(char *path) {
    size_t size = strlen(path);
    while (size > 0 && path[size - 1] == '/') size--;
    while (size > 0 && path[size - 1] != '/') size--;
    path[size] = '\0';
}

// Writes a byte to a draft that is never committed, in the deepest folder of the path that exists.
static bool probe(const char *place, bool is_file, lamna_error *err) {
    char *folder = lamna_strdup(place, err);
    if (!folder) return false;
    if (is_file) go_up(folder);
    for (size_t size; (size = strlen(folder)) > 1; go_up(folder)) {
        if (folder[size - 1] == '/') folder[size - 1] = '\0';
        if (lamna_file_exists(folder)) break;
    }
    if (strlen(folder) == 1 && !lamna_file_exists(folder)) *folder = '\0';

    char *path = lamna_format(err, "%s/", *folder ? folder : ".");
    lamna_draft *draft = NULL;
    bool ok = path && lamna_draft_open(path, &draft, err) && lamna_draft_write(draft, "", 1, err);
    lamna_draft_close(draft);
    lamna_free(path);
    lamna_free(folder);
    return ok;
}

bool lamna_output_open(const char *place, lamna_output_place *out, lamna_error *err) {
    static const struct {
        const char *extension;
        lamna_image_format format;
    } kinds[] = {{".png", LAMNA_FORMAT_PNG},
                 {".jpg", LAMNA_FORMAT_JPEG},
                 {".jpeg", LAMNA_FORMAT_JPEG},
                 {".webp", LAMNA_FORMAT_WEBP},
                 {".gif"},
                 {".bmp"},
                 {".tif"},
                 {".tiff"},
                 {".avif"}};
    bool is_folder = lamna_is_folder(place);
    *out = (lamna_output_place){place, .format = LAMNA_FORMAT_PNG};
    for (size_t i = 0; !is_folder && i < LAMNA_COUNT(kinds); i++)
        if (has_extension(place, kinds[i].extension))
            *out = (lamna_output_place){place, true, kinds[i].format};
    if (!out->format || (!is_folder && !out->is_file && lamna_file_exists(place)))
        return lamna_fail(err, LAMNA_INVALID,
                          "%s is %s; name a .png, .jpg or .webp file, or a folder", place,
                          out->format ? "a file" : "not in a format that Lamna writes");
    if (!*place || !lamna_is_printable(place))
        return lamna_fail(err, LAMNA_INVALID, "the output's name must be one line of UTF-8 text");
    for (const char *part = place; *part; part += strcspn(part + 1, "/") + 1)
        if (strcspn(part + 1, "/") >= LONGEST_NAME)
            return lamna_fail(err, LAMNA_INVALID, "the output's name is too long; shorten it");
    return probe(place, out->is_file, err);
}

typedef struct {
    lamna_buffer json, picture;
    lamna_output_claim *claim; // or NULL
    void *context;
    size_t folder_size; // of a path, before the name that is claimed
} contents;

static bool encode(const lamna_picture *picture, const lamna_settings *settings,
                   lamna_image_format format, contents *out, lamna_error *err) {
    lamna_buffer parameters = {0};
    lamna_settings_write_parameters(settings, &parameters);
    lamna_settings_write_json(settings, &out->json);
    const lamna_image_text texts[] = {{LAMNA_PARAMETERS_KEY, parameters.data},
                                      {LAMNA_SETTINGS_KEY, out->json.data}};
    const lamna_image image = {sizeof image,    picture->width, picture->height,
                               picture->pixels, texts,          LAMNA_COUNT(texts)};
    void *data = NULL;
    bool ok = lamna_buffer_check(&parameters, err) && lamna_buffer_check(&out->json, err) &&
              lamna_image_encode(&image, format, 0, &data, &out->picture.size, err);
    out->picture.data = data;
    lamna_buffer_release(&parameters);
    return ok;
}

bool lamna_output_encode(const lamna_picture *picture, const lamna_settings *settings, void **data,
                         size_t *size, lamna_error *err) {
    contents c = {0};
    bool ok = encode(picture, settings, LAMNA_FORMAT_PNG, &c, err);
    lamna_buffer_release(&c.json);
    *data = c.picture.data;
    *size = c.picture.size;
    return ok;
}

// "stem.png" for the first, then "stem-2.png".
static char *numbered(const char *stem, size_t number, const char *extension, lamna_error *err) {
    return number > 1 ? lamna_format(err, "%s-%zu%s", stem, number, extension)
                      : lamna_format(err, "%s%s", stem, extension);
}

static bool is_taken(const char *stem, size_t number, const char *extension) {
    char *path = numbered(stem, number, extension, NULL);
    bool taken = path && lamna_file_exists(path);
    lamna_free(path);
    return taken;
}

// Under the first number after `*number` that is free, even with other processes at work.
static char *write_anew(const char *stem, size_t *number, const char *extension, const contents *c,
                        lamna_error *err) {
    for (;;) {
        ++*number;
        if (is_taken(stem, *number, extension) || is_taken(stem, *number, ".json")) continue;
        lamna_error cause = {0};
        char *path = numbered(stem, *number, extension, &cause);
        if (path && c->claim && !c->claim(c->context, path + c->folder_size, err)) {
            lamna_free(path);
            return NULL;
        }
        if (path && lamna_file_write(path, c->picture.data, c->picture.size, LAMNA_KEEP, &cause))
            return path;
        lamna_free(path);
        if (cause.code != LAMNA_BUSY && !lamna_error_pass(err, &cause)) return NULL;
    }
}

static bool save_as_file(lamna_output_place *output, const contents *c, char **path,
                         lamna_error *err) {
    char *name = lamna_strdup(output->place, err);
    if (!name) return false;
    if (output->number > 0) {
        const char *extension = strrchr(output->place, '.');
        name[extension - output->place] = '\0';
        *path = write_anew(name, &output->number, extension, c, err);
    } else {
        go_up(name);
        if ((!*name || lamna_folder_create(name, err)) &&
            lamna_file_write(output->place, c->picture.data, c->picture.size, LAMNA_REPLACE, err))
            *path = lamna_strdup(output->place, err);
        output->number = 1;
    }
    lamna_free(name);
    return *path != NULL;
}

// A list that another program or release began has other columns, so ours takes the next name.
static bool add_row(const char *folder, const char *file, const lamna_settings *settings,
                    lamna_error *err) {
    lamna_buffer header = {0}, row = {0}, stem = {0};
    lamna_settings_write_csv_header(&header);
    lamna_settings_write_csv_row(settings, file, &row);
    lamna_print(&stem, "%s/imgs_details", folder);

    lamna_error cause = {0};
    bool ok = lamna_buffer_check(&header, &cause) && lamna_buffer_check(&row, &cause) &&
              lamna_buffer_check(&stem, &cause);
    for (size_t number = 1; ok; number++) {
        cause.code = LAMNA_OK;
        char *path = numbered(stem.data, number, ".csv", &cause);
        ok = path && !lamna_ledger_append(path, header.data, row.data, &cause) &&
             cause.code == LAMNA_BUSY;
        lamna_free(path);
    }
    lamna_buffer_release(&header);
    lamna_buffer_release(&row);
    lamna_buffer_release(&stem);
    return lamna_error_pass(err, &cause);
}

// Its first characters, with "_" for each that is not an ASCII letter or digit.
static void slice_of(const char *prompt, char slice[PROMPT_LETTERS + 1]) {
    size_t size = 0;
    for (; prompt && *prompt && size < PROMPT_LETTERS; prompt++) {
        char c = *prompt;
        bool plain = (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
        if ((c & 0xC0) != 0x80) slice[size++] = (char)(plain ? c : '_');
    }
    slice[size] = '\0';
}

static bool save_in_folder(const char *place, const lamna_settings *settings, const contents *c,
                           char **path, lamna_error *err) {
    char slice[PROMPT_LETTERS + 1];
    slice_of(settings->values[LAMNA_SET_PROMPT], slice);
    const char *seed = settings->values[LAMNA_SET_SEED]; // an enlarged photograph has none
    lamna_stamp now = lamna_local_time();
    char *folder =
        lamna_format(err, "%s%s%s", place, lamna_ends_with(place, "/") ? "" : "/", now.day);
    char *stem = folder
                     ? lamna_format(err, "%s/%s_%s_%s", folder, now.time, slice, seed ? seed : "0")
                     : NULL;
    char *json = NULL;
    size_t number = 0;
    bool ok = stem && lamna_folder_create(folder, err) &&
              (*path = write_anew(stem, &number, ".png", c, err)) &&
              (json = numbered(stem, number, ".json", err)) &&
              lamna_file_write(json, c->json.data, c->json.size, LAMNA_KEEP, err) &&
              add_row(folder, *path + strlen(folder) + 1, settings, err);
    lamna_free(json);
    lamna_free(stem);
    lamna_free(folder);
    return ok;
}

bool lamna_output_save(lamna_output_place *output, const lamna_picture *picture,
                       const lamna_settings *settings, char **path, lamna_error *err) {
    contents c = {0};
    *path = NULL;
    bool ok = encode(picture, settings, output->format, &c, err) &&
              (output->is_file ? save_as_file(output, &c, path, err)
                               : save_in_folder(output->place, settings, &c, path, err));
    lamna_buffer_release(&c.json);
    lamna_image_free(c.picture.data);
    return ok;
}

bool lamna_output_keep(const char *folder, const void *png, size_t size,
                       const lamna_settings *settings, lamna_output_claim *claim, void *context,
                       char **file, lamna_error *err) {
    contents c = {.picture = {(char *)png, size},
                  claim,
                  context,
                  strlen(folder) + !lamna_ends_with(folder, "/")};
    lamna_settings_write_json(settings, &c.json);
    *file = NULL;
    bool ok = lamna_buffer_check(&c.json, err) && save_in_folder(folder, settings, &c, file, err);
    if (*file) memmove(*file, *file + c.folder_size, strlen(*file + c.folder_size) + 1);
    lamna_buffer_release(&c.json);
    return ok;
}

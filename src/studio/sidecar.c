#include "studio/sidecar.h"

#include "base/file.h"
#include "base/text.h"
#include "studio/formats.h"

#include <jansson.h>
#include <stdlib.h>

enum { MOST_BYTES = 8 << 20 };

// SHARK 1.0's first releases wrote no header, so the number of columns tells what they hold.
static const struct {
    size_t count;
    const char *header;
} layouts[] = {
    {9, "VARIANT,SCHEDULER,PROMPT,NEG_PROMPT,SEED,CFG_SCALE,PRECISION,STEPS,OUTPUT"},
    {10, "MODEL,VARIANT,SCHEDULER,PROMPT,NEG_PROMPT,SEED,CFG_SCALE,PRECISION,STEPS,OUTPUT"},
    {12, "VARIANT,SCHEDULER,PROMPT,NEG_PROMPT,SEED,CFG_SCALE,PRECISION,STEPS,HEIGHT,WIDTH,"
         "MAX_LENGTH,OUTPUT"},
};

// Reads the first `size` bytes of `file`, with `ending` after them.
static bool read_beside(const char *folder, const char *file, size_t size, const char *ending,
                        lamna_buffer *out) {
    char *path = lamna_format(NULL, "%s/%.*s%s", folder, (int)size, file, ending);
    bool ok = path && lamna_path_is_within(path, folder) &&
              lamna_file_read(path, MOST_BYTES, out, NULL) && lamna_buffer_check(out, NULL);
    lamna_free(path);
    return ok;
}

// Moves `*at` past one row, and gives its cells.
static json_t *read_row(const char **at) {
    json_t *cells = json_array();
    lamna_buffer cell = {0};
    for (bool is_quoted = false, has_ended = false; !has_ended; *at += **at != '\0') {
        char c = **at;
        has_ended = !c || (!is_quoted && c == '\n');
        if (has_ended || (!is_quoted && c == ',')) {
            json_t *text = json_stringn(cell.size ? cell.data : "", cell.size);
            json_array_append_new(cells, text ? text : json_null());
            cell.size = 0;
        } else if (c == '"' && !(is_quoted && (*at)[1] == '"')) {
            is_quoted = !is_quoted;
        } else if (is_quoted || c != '\r') {
            lamna_append(&cell, &c, 1);
            *at += c == '"';
        }
    }
    lamna_buffer_release(&cell);
    return cells;
}

// The path in the row is that of the machine that wrote it.
static bool is_row_of(const json_t *row, const char *name) {
    const json_t *cell;
    size_t i, size = strlen(name);
    json_array_foreach(row, i, cell) {
        const char *text = json_string_value(cell);
        size_t before = json_string_length(cell) - size;
        if (text && lamna_ends_with(text, name) && (!before || strchr("/\\", text[before - 1])))
            return true;
    }
    return false;
}

static json_t *header_for(const char *table, const json_t *row) {
    if (lamna_after(table, "VARIANT,")) return read_row(&table);
    for (size_t i = 0; i < LAMNA_COUNT(layouts); i++)
        if (layouts[i].count == json_array_size(row))
            return read_row(&(const char *){layouts[i].header});
    return NULL;
}

// The columns are the keys of SHARK 1.0's JSON.
static void take_row(const char *table, const json_t *row, lamna_settings *settings) {
    json_t *header = header_for(table, row), *object = json_object(), *key;
    size_t i;
    json_array_foreach(header, i, key) {
        json_object_set(object, json_string_value(key), json_array_get(row, i));
    }
    char *text = json_dumps(object, 0);
    if (text) lamna_settings_read_json(settings, text, NULL);
    free(text);
    json_decref(object);
    json_decref(header);
}

// Of the row that holds `spot`, given where an earlier one starts.
static const char *start_of_row(const char *start, const char *spot) {
    bool is_quoted = false;
    for (const char *at = start; at < spot; at++) {
        is_quoted ^= *at == '"';
        if (*at == '\n' && !is_quoted) start = at + 1;
    }
    return start;
}

static void read_table(const char *table, const char *name, lamna_settings *settings) {
    bool is_found = false;
    for (const char *at = table, *mention; !is_found && (mention = strstr(at, name));) {
        at = start_of_row(at, mention);
        json_t *row = read_row(&at);
        if ((is_found = is_row_of(row, name))) take_row(table, row, settings);
        json_decref(row);
    }
}

void lamna_sidecar_read(const char *folder, const char *file, lamna_settings *settings) {
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    lamna_buffer json = {0}, table = {0};
    if (read_beside(folder, file, (size_t)(strrchr(file, '.') - file), ".json", &json))
        lamna_settings_read(settings, json.data, json.size, NULL);
    else if (read_beside(folder, file, (size_t)(name - file), "imgs_details.csv", &table))
        read_table(table.data, name, settings);
    lamna_buffer_release(&json);
    lamna_buffer_release(&table);
}

#include "weights/write.h"

#include "weights/irpa.h"
#include "weights/json.h"
#include "weights/stored.h"

enum { CHUNK = 1 << 18 }; // elements

static lamna_dtype dtype_of(const lamna_writer *writer, const lamna_tensor *tensor) {
    lamna_dtype own = tensor->host.dtype;
    if (lamna_dtype_is_quantised(own)) own = LAMNA_F32;
    return writer->precision && lamna_dtype_is_float(own) ? *writer->precision : own;
}

static size_t bytes_of(const lamna_writer *writer, const lamna_tensor *tensor) {
    return lamna_type_bytes((lamna_type){dtype_of(writer, tensor), tensor->shape});
}

static bool has_infinity(const uint16_t *halves, size_t count) {
    bool found = false;
    for (size_t i = 0; i < count; i++) found |= (halves[i] & 0x7FFF) == 0x7C00;
    return found;
}

static bool write_values(const lamna_writer *writer, const lamna_tensor *tensor, lamna_error *err) {
    lamna_dtype dtype = dtype_of(writer, tensor);
    size_t count = (size_t)lamna_shape_count(tensor->shape), size = lamna_dtype_size(dtype);
    void *chunk = lamna_alloc(LAMNA_MIN(count, CHUNK), size, err);
    bool ok = chunk != NULL;
    for (size_t first = 0; ok && first < count; first += CHUNK) {
        size_t now = LAMNA_MIN(count - first, CHUNK);
        lamna_tensor_read(&tensor->host, chunk, dtype, first, now);
        if (writer->cancelled && writer->cancelled(writer->context))
            ok = lamna_fail(err, LAMNA_CANCELLED, "stopped; nothing was written");
        else if (dtype == LAMNA_F16 && tensor->host.dtype != dtype && has_infinity(chunk, now))
            ok = lamna_fail(err, LAMNA_NUMERIC,
                            "%s has values beyond the range of fp16; choose bf16 or fp32",
                            tensor->name);
        else
            ok = lamna_draft_write(writer->draft, chunk, now * size, err);
    }
    lamna_free(chunk);
    return ok && lamna_mapping_check(tensor->host.data, err);
}

// Releases the buffer.
static bool flush(const lamna_writer *writer, lamna_buffer *bytes, lamna_error *err) {
    bool ok = lamna_buffer_check(bytes, err) &&
              lamna_draft_write(writer->draft, bytes->data, bytes->size, err);
    lamna_buffer_release(bytes);
    return ok;
}

static void pad(lamna_buffer *bytes, size_t unit, char filler) {
    while (bytes->size % unit && !bytes->failed) lamna_append(bytes, &filler, 1);
}

// The format allows no gaps, so wider types go first, which keeps every tensor aligned.
static const lamna_tensor **widest_first(const lamna_writer *writer, const lamna_tensors *set,
                                         lamna_error *err) {
    const lamna_tensor **order = lamna_alloc(set->tensors.count, sizeof *order, err);
    for (size_t size = 8, placed = 0; order && size > 0; size /= 2)
        for (size_t i = 0; i < set->tensors.count; i++)
            if (lamna_dtype_size(dtype_of(writer, &set->tensors.items[i])) == size)
                order[placed++] = &set->tensors.items[i];
    return order;
}

static bool write_json_header(const lamna_writer *writer, const lamna_tensors *set,
                              const lamna_tensor **order, lamna_error *err) {
    json_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    bool ok =
        json_object_update_missing(json_object_get(header, "__metadata__"), set->metadata) == 0 ||
        lamna_json_made(NULL, err);
    json_int_t offset = 0;
    for (size_t i = 0; ok && i < set->tensors.count; i++) {
        json_int_t end = offset + (json_int_t)bytes_of(writer, order[i]);
        const char *type = lamna_stored_type_of(dtype_of(writer, order[i]))->safetensors;
        ok = lamna_json_set(header, order[i]->name,
                            json_pack("{ss so s[II]}", "dtype", type, "shape",
                                      lamna_shape_to_json(order[i]->shape), "data_offsets", offset,
                                      end),
                            err);
        offset = end;
    }
    lamna_buffer bytes = {0};
    lamna_append(&bytes, (char[8]){0}, 8);
    lamna_json_print(&bytes, header, JSON_COMPACT);
    pad(&bytes, 8, ' ');
    if (!bytes.failed) lamna_store_little((unsigned char *)bytes.data, 8, bytes.size - 8);
    bytes.failed |= !ok;
    json_decref(header);
    return flush(writer, &bytes, err);
}

bool lamna_write_safetensors(const lamna_writer *writer, const lamna_tensors *set,
                             lamna_error *err) {
    const lamna_tensor **order = widest_first(writer, set, err);
    bool ok = order && write_json_header(writer, set, order, err);
    for (size_t i = 0; ok && i < set->tensors.count; i++) ok = write_values(writer, order[i], err);
    lamna_free(order);
    return ok;
}

enum { DATA_ALIGNMENT = 64, FILE_ALIGNMENT = 4096 };

// The directory of an IRPA file.
typedef struct {
    lamna_buffer entries, strings;
    uint64_t count, storage; // bytes of data so far, with their padding
} directory;

static void store_range(unsigned char *at, uint64_t offset, uint64_t length) {
    lamna_store_little(at, 8, offset);
    lamna_store_little(at + 8, 8, length);
}

// The entry's metadata is what was appended to the strings from `described` on.
static void add_entry(directory *d, const char *name, size_t described, size_t bytes) {
    unsigned char entry[LAMNA_IRPA_DATA_END] = {0};
    lamna_store_little(entry, 8, sizeof entry);
    lamna_store_little(entry + LAMNA_IRPA_TYPE, 4, LAMNA_IRPA_TYPE_DATA);
    store_range(entry + LAMNA_IRPA_METADATA, described, d->strings.size - described);
    store_range(entry + LAMNA_IRPA_NAME, d->strings.size, strlen(name));
    lamna_store_little(entry + LAMNA_IRPA_ALIGNMENT, 8, DATA_ALIGNMENT);
    store_range(entry + LAMNA_IRPA_DATA, d->storage, bytes);

    lamna_print(&d->strings, "%s", name);
    lamna_append(&d->entries, entry, sizeof entry);
    pad(&d->entries, LAMNA_IRPA_RECORD_ALIGNMENT, 0);
    d->storage += lamna_round_up(bytes, DATA_ALIGNMENT);
    d->count++;
}

static void list_entries(const lamna_writer *writer, const lamna_tensors *set, directory *d) {
    for (size_t i = 0; i < set->tensors.count; i++) {
        const lamna_tensor *tensor = &set->tensors.items[i];
        size_t described = d->strings.size;
        lamna_print(&d->strings,
                    LAMNA_IRPA_TORCH "{\"type\": \"Tensor\", \"dtype\": \"%s\", \"shape\": %s}",
                    lamna_stored_type_of(dtype_of(writer, tensor))->torch,
                    lamna_shape_text(tensor->shape).text);
        add_entry(d, tensor->name, described, bytes_of(writer, tensor));
    }
    const char *key;
    json_t *text;
    json_object_foreach(set->metadata, key, text) {
        size_t described = d->strings.size;
        lamna_print(&d->strings, LAMNA_IRPA_TEXT);
        add_entry(d, key, described, json_string_length(text));
    }
}

// Gives the size that the file has before its last padding.
static bool write_directory(const lamna_writer *writer, const lamna_tensors *set, size_t *end,
                            lamna_error *err) {
    directory d = {0};
    list_entries(writer, set, &d);
    unsigned char header[LAMNA_IRPA_HEADER_END + 8] = {'I', 'R', 'P', 'A'};
    size_t strings = sizeof header + d.entries.size;
    size_t storage = lamna_round_up(strings + d.strings.size, DATA_ALIGNMENT);
    lamna_store_little(header + LAMNA_IRPA_HEADER_SIZE, 8, LAMNA_IRPA_HEADER_END);
    lamna_store_little(header + LAMNA_IRPA_ENTRY_COUNT, 8, d.count);
    store_range(header + LAMNA_IRPA_ENTRIES, sizeof header, d.entries.size);
    store_range(header + LAMNA_IRPA_STRINGS, strings, d.strings.size);
    store_range(header + LAMNA_IRPA_STORAGE, storage, d.storage);
    *end = storage + d.storage;

    lamna_buffer bytes = {.failed = d.entries.failed || d.strings.failed};
    lamna_append(&bytes, header, sizeof header);
    lamna_append(&bytes, d.entries.data, d.entries.size);
    lamna_append(&bytes, d.strings.data, d.strings.size);
    pad(&bytes, DATA_ALIGNMENT, 0);
    lamna_buffer_release(&d.entries);
    lamna_buffer_release(&d.strings);
    return flush(writer, &bytes, err);
}

static bool write_padding(const lamna_writer *writer, size_t written, size_t unit,
                          lamna_error *err) {
    static const char zeros[FILE_ALIGNMENT];
    return lamna_draft_write(writer->draft, zeros, lamna_round_up(written, unit) - written, err);
}

bool lamna_write_irpa(const lamna_writer *writer, const lamna_tensors *set, lamna_error *err) {
    size_t end;
    bool ok = write_directory(writer, set, &end, err);
    for (size_t i = 0; ok && i < set->tensors.count; i++)
        ok = write_values(writer, &set->tensors.items[i], err) &&
             write_padding(writer, bytes_of(writer, &set->tensors.items[i]), DATA_ALIGNMENT, err);
    const char *key;
    json_t *text;
    json_object_foreach(set->metadata, key, text) {
        size_t size = json_string_length(text);
        ok = ok && lamna_draft_write(writer->draft, json_string_value(text), size, err) &&
             write_padding(writer, size, DATA_ALIGNMENT, err);
    }
    return ok && write_padding(writer, end, FILE_ALIGNMENT, err);
}

#include <lamna/image.h>

#include "base/file.h"
#include "base/thread.h"
#include "base/unicode.h"
#include "image/png_io.h"

#include <png.h>
#include <string.h>
#include <zlib.h>

// Rows are compressed in strips, on every core. Their size is fixed, and so are the file's bytes.
enum { STRIP_BYTES = 1 << 17, ZLIB_HEAD = 2, ZLIB_TAIL = 4, FLUSH_BYTES = 16 };

typedef struct {
    uint8_t *data; // with room for the stream's head before `size` bytes, and its tail after them
    size_t size, filtered;
    uLong checksum;
} strip;

typedef struct {
    const lamna_image *image;
    size_t rows, count; // of one strip, and of strips
    strip *strips;
} packing;

// Each row is stored as its difference from the one above.
static void filter_rows(const lamna_image *image, size_t first, size_t count,
                        uint8_t *restrict to) {
    const size_t pitch = (size_t)image->width * 3;
    for (size_t y = first; y < first + count; y++, to += pitch) {
        const uint8_t *row = image->pixels + y * pitch;
        *to++ = PNG_FILTER_VALUE_UP;
        if (y == 0) memcpy(to, row, pitch);
        for (size_t x = 0; y > 0 && x < pitch; x++) to[x] = (uint8_t)(row[x] - (row - pitch)[x]);
    }
}

// A strip ends on a whole byte, so that the next can follow it. Its size stays 0 without memory.
static void pack_strip(void *context, size_t index) {
    const packing *p = context;
    strip *s = &p->strips[index];
    const size_t first = index * p->rows,
                 rows = LAMNA_MIN(p->rows, (size_t)p->image->height - first);
    s->filtered = rows * (1 + (size_t)p->image->width * 3);
    z_stream z = {0};
    // Searching for matches takes most of deflate's time, and finds few in a generated picture.
    if (deflateInit2(&z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_RLE) != Z_OK) return;
    const size_t room = deflateBound(&z, s->filtered) + FLUSH_BYTES;
    uint8_t *filtered = lamna_alloc_large(s->filtered, NULL);
    if (filtered && (s->data = lamna_alloc_large(ZLIB_HEAD + room + ZLIB_TAIL, NULL))) {
        filter_rows(p->image, first, rows, filtered);
        s->checksum = adler32_z(1, filtered, s->filtered);
        z.next_in = filtered;
        z.avail_in = (uInt)s->filtered;
        z.next_out = s->data + ZLIB_HEAD;
        z.avail_out = (uInt)room;
        if (deflate(&z, index + 1 < p->count ? Z_SYNC_FLUSH : Z_FINISH) >= Z_OK && z.avail_out > 0)
            s->size = room - z.avail_out;
    }
    deflateEnd(&z);
    lamna_free(filtered);
}

static bool pack(packing *p, lamna_error *err) {
    p->rows = LAMNA_MAX(STRIP_BYTES / ((size_t)p->image->width * 3), 1);
    const size_t count = (size_t)lamna_ceil_div(p->image->height, (int64_t)p->rows);
    if (!(p->strips = lamna_alloc(count, sizeof *p->strips, err))) return false;
    lamna_parallel(p->count = count, 0, pack_strip, p);
    for (size_t i = 0; i < count; i++)
        if (p->strips[i].size == 0)
            return lamna_fail(err, LAMNA_NO_MEMORY, "writing a PNG: out of memory");
    return true;
}

static void write_strips(png_structp png, const packing *p) {
    uLong checksum = 1;
    memcpy(p->strips[0].data, (const uint8_t[]){0x78, 0x01}, ZLIB_HEAD);
    for (size_t i = 0; i < p->count; i++) {
        const strip *s = &p->strips[i];
        const size_t start = i ? ZLIB_HEAD : 0, end = ZLIB_HEAD + s->size;
        checksum = adler32_combine(checksum, s->checksum, (z_off_t)s->filtered);
        png_save_uint_32(s->data + end, (png_uint_32)checksum);
        png_write_chunk(png, (png_const_bytep) "IDAT", s->data + start,
                        end - start + (i + 1 == p->count ? ZLIB_TAIL : 0));
    }
    png_write_chunk(png, (png_const_bytep) "IEND", NULL, 0);
}

static void on_error(png_structp png, png_const_charp message) {
    lamna_error_set(png_get_error_ptr(png), LAMNA_INVALID, "writing a PNG: %s", message);
    png_longjmp(png, 1);
}

static void on_write(png_structp png, png_bytep data, size_t size) {
    lamna_append(png_get_io_ptr(png), data, size);
}

static void on_flush(png_structp png) {
    (void)png;
}

// Whether valid UTF-8 fits in Latin-1, and cannot be taken for UTF-8 again in that form.
static bool to_latin1(const char *text, lamna_buffer *out) {
    bool ascii = true;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        unsigned char byte = *at;
        if (byte > 0xC3) return false;
        if (byte >= 0x80) {
            byte = (unsigned char)(byte << 6 | (*++at & 0x3F));
            ascii = false;
        }
        lamna_append(out, &byte, 1);
    }
    return lamna_buffer_check(out, NULL) && (ascii || !lamna_is_utf8(out->data, out->size));
}

// tEXt where it fits, since some readers know nothing else; otherwise iTXt.
static bool set_text(png_structp png, png_infop info, const lamna_image_text *text,
                     lamna_buffer *scratch) {
    if (!lamna_is_utf8(text->text, strlen(text->text))) png_error(png, "its text is not UTF-8");
    lamna_buffer_release(scratch);
    bool fits = to_latin1(text->text, scratch);
    png_text chunk = {.compression = fits ? PNG_TEXT_COMPRESSION_NONE : PNG_ITXT_COMPRESSION_NONE,
                      .key = (char *)text->key,
                      .text = fits ? scratch->data : (char *)text->text};
    png_set_text(png, info, &chunk, 1);
    return lamna_buffer_check(scratch, png_get_error_ptr(png));
}

static bool write_image(png_structp png, png_infop info, packing *p, lamna_buffer *scratch,
                        lamna_error *err) {
    const lamna_image *image = p->image;
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, 8,
                 PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    for (size_t i = 0; i < image->text_count; i++)
        if (!set_text(png, info, &image->texts[i], scratch)) return false;

    png_write_info(png, info);
    if (!pack(p, err)) return false;
    write_strips(png, p);
    return true;
}

static bool encode(const lamna_image *image, lamna_buffer *out, lamna_error *err) {
    if (image->struct_size != sizeof *image || !image->pixels)
        return lamna_fail(err, LAMNA_INVALID, "the image needs its struct_size and its pixels");
    png_structp png =
        png_create_write_struct(PNG_LIBPNG_VER_STRING, err, on_error, lamna_png_on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, out, on_write, on_flush);
    out->failed = !info;

    lamna_buffer scratch = {0};
    packing p = {image};
    bool ok = (!info || write_image(png, info, &p, &scratch, err)) && lamna_buffer_check(out, err);
    for (size_t i = 0; i < p.count; i++) lamna_free(p.strips[i].data);
    lamna_free(p.strips);
    lamna_buffer_release(&scratch);
    png_destroy_write_struct(&png, &info);
    return ok;
}

bool lamna_png_encode(const lamna_image *image, void **data, size_t *size, lamna_error *err) {
    lamna_buffer bytes = {0};
    bool ok = encode(image, &bytes, err);
    if (!ok) lamna_buffer_release(&bytes);
    *data = bytes.data;
    *size = bytes.size;
    return ok;
}

bool lamna_png_write(const lamna_image *image, const char *path, lamna_error *err) {
    lamna_buffer bytes = {0};
    bool ok = encode(image, &bytes, err) &&
              lamna_file_write(path, bytes.data, bytes.size, LAMNA_REPLACE, err);
    lamna_buffer_release(&bytes);
    return ok;
}

void lamna_image_free(void *memory) {
    lamna_free(memory);
}

#include <lamna/image.h>

#include "base/file.h"
#include "base/unicode.h"
#include "image/png_io.h"

#include <png.h>
#include <string.h>
#include <zlib.h>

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

static bool write_image(png_structp png, png_infop info, const lamna_image *image,
                        lamna_buffer *scratch) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, 8,
                 PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    for (size_t i = 0; i < image->text_count; i++)
        if (!set_text(png, info, &image->texts[i], scratch)) return false;

    // Searching for matches takes most of deflate's time, and finds few in a generated picture.
    png_set_filter(png, 0, PNG_FILTER_UP);
    png_set_compression_strategy(png, Z_RLE);
    png_set_compression_buffer_size(png, 1 << 16);
    png_write_info(png, info);
    for (size_t y = 0; y < (size_t)image->height; y++)
        png_write_row(png, image->pixels + y * (size_t)image->width * 3);
    png_write_end(png, NULL);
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
    bool ok = (!info || write_image(png, info, image, &scratch)) && lamna_buffer_check(out, err);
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

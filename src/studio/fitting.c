#include "studio/fitting.h"

#include "base/memory.h"

#include <string.h>

static size_t bytes_of(const lamna_bitmap *b) {
    return (size_t)b->width * (size_t)b->height * 3;
}

lamna_bitmap *lamna_picture_create(int width, int height, lamna_error *err) {
    const lamna_bitmap shape = {width, height};
    lamna_bitmap *b = lamna_alloc(sizeof *b + bytes_of(&shape), 1, err);
    if (b) *b = (lamna_bitmap){width, height, 3, (uint8_t *)(b + 1)};
    return b;
}

static bool operate(lamna_session *session, const lamna_operation *operation,
                    const lamna_bitmap *from, lamna_bitmap *to, lamna_error *err) {
    const lamna_array_type type = {LAMNA_ELEMENT_U8, 4, {1, from->height, from->width, 3}};
    lamna_array *input = NULL;
    lamna_run *run = NULL;
    bool ok =
        lamna_array_create(session, type, from->pixels, &input, err) &&
        lamna_submit_operation(session, operation, (const lamna_array *[]){input}, 1, &run, err) &&
        lamna_array_read(lamna_run_output(run, 0), to->pixels, bytes_of(to), err);
    lamna_run_free(run);
    lamna_array_free(input);
    return ok;
}

static int within(int value, int count) {
    return LAMNA_MIN(LAMNA_MAX(value, 0), count - 1);
}

// The middle of a picture. Where the frame is larger, the edges repeat.
static lamna_bitmap *frame(const lamna_bitmap *from, int width, int height, lamna_error *err) {
    lamna_bitmap *to = lamna_picture_create(width, height, err);
    const int left = from->width / 2 - width / 2, top = from->height / 2 - height / 2;
    uint8_t *next = to ? to->pixels : NULL;
    for (int y = 0; to && y < height; y++)
        for (int x = 0; x < width; x++, next += 3) {
            const size_t at = (size_t)within(top + y, from->height) * (size_t)from->width +
                              (size_t)within(left + x, from->width);
            memcpy(next, from->pixels + 3 * at, 3);
        }
    return to;
}

bool lamna_fit_picture(lamna_session *session, const lamna_bitmap *picture, int width, int height,
                       lamna_fitting fitting, lamna_filter filter, lamna_bitmap **out,
                       lamna_error *err) {
    // In whole numbers, as AUTOMATIC1111 reckons them.
    const int64_t w = picture->width, h = picture->height;
    const bool by_width = (width * h > height * w) == (fitting == LAMNA_CROP);
    const int64_t across = fitting == LAMNA_STRETCH || by_width ? width : w * height / h;
    const int64_t down = fitting == LAMNA_STRETCH || !by_width ? height : h * width / w;
    *out = NULL;
    if (across * down > LAMNA_MAX_PIXELS)
        return lamna_fail(err, LAMNA_INVALID, "the picture is too narrow to fit %dx%d; crop it",
                          width, height);
    if (across == w && down == h) return (*out = frame(picture, width, height, err)) != NULL;

    const lamna_operation resize = {sizeof resize, LAMNA_OPERATION_RESIZE,
                                    LAMNA_MAX((int)across, 1), LAMNA_MAX((int)down, 1),
                                    .filter = filter};
    lamna_bitmap *scaled = lamna_picture_create(resize.width, resize.height, err);
    if (scaled && operate(session, &resize, picture, scaled, err))
        *out = frame(scaled, width, height, err);
    lamna_free(scaled);
    return *out != NULL;
}

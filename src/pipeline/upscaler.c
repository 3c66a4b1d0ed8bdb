#include "pipeline/upscaler.h"

#include "image/ops.h"
#include "models/esrgan.h"
#include "weights/esrgan.h"

#include <math.h>

// A tile's result is kept but for a margin, in which it has seen too little of its neighbours.
enum { TILE = 512, MARGIN = 32 };

struct lamna_upscaler {
    lamna_session *session;
    lamna_tensors *tensors;
    lamna_esrgan_config config;
};

static bool configure(lamna_upscaler *u, const char *path, lamna_error *err) {
    const lamna_tensor *first = lamna_tensors_find(u->tensors, "conv_first.weight");
    const int64_t inputs = lamna_tensor_dim(first, 1);
    lamna_esrgan_config *c = &u->config;
    *c = (lamna_esrgan_config){
        .fold = inputs == 48   ? 4
                : inputs == 12 ? 2
                               : 1,
        .blocks = lamna_tensors_run(u->tensors, "body.", ".rdb1.conv1.weight"),
        .channels = (int)lamna_tensor_dim(first, 0),
        .growth =
            (int)lamna_tensor_dim(lamna_tensors_find(u->tensors, "body.0.rdb1.conv1.weight"), 0),
    };
    while (c->doublings < 3 &&
           lamna_tensors_findf(u->tensors, "conv_up%d.weight", c->doublings + 1))
        c->doublings++;
    if (inputs == (int64_t)3 * c->fold * c->fold && lamna_esrgan_scale(c) > 0 && c->channels > 0 &&
        c->growth > 0 &&
        lamna_tensor_dim(lamna_tensors_find(u->tensors, "conv_last.weight"), 0) == 3)
        return true;
    return lamna_fail(err, LAMNA_UNSUPPORTED,
                      "%s is not an ESRGAN from RGB to RGB; use one that is", path);
}

bool lamna_upscaler_open(lamna_session *session, const char *path, lamna_upscaler **out,
                         lamna_error *err) {
    *out = lamna_alloc(1, sizeof **out, err);
    if (!*out) return false;
    (*out)->session = session;
    if (lamna_esrgan_open(path ? path : "", &(*out)->tensors, err) && configure(*out, path, err))
        return true;
    lamna_upscaler_close(*out);
    *out = NULL;
    return false;
}

void lamna_upscaler_close(lamna_upscaler *upscaler) {
    if (upscaler) lamna_tensors_close(upscaler->tensors);
    lamna_free(upscaler);
}

bool lamna_upscaler_is_outdated(const lamna_upscaler *upscaler) {
    return lamna_tensors_are_outdated(upscaler->tensors);
}

int lamna_upscaler_scale(const lamna_upscaler *upscaler) {
    return lamna_esrgan_scale(&upscaler->config);
}

static void build(lamna_graph *g, void *context) {
    const lamna_enlargement *e = context;
    const lamna_esrgan_config *c = &e->upscaler->config;
    const int64_t scale = lamna_esrgan_scale(c), width = e->size.width, height = e->size.height;
    lamna_value x = lamna_picture_input(g, "picture", e->size, 3, LAMNA_STAGE_STEP);
    x = lamna_extend(g, x, (int)lamna_ceil_div(width, c->fold) * c->fold,
                     (int)lamna_ceil_div(height, c->fold) * c->fold, 0, 0);
    x = lamna_cast(g, lamna_scale(g, lamna_cast(g, x, LAMNA_F32), 1.0 / 255),
                   e->upscaler->session->dtype);

    x = lamna_esrgan(g, c, x);
    x = lamna_slice(g, lamna_slice(g, x, 1, 0, scale * height), 2, 0, scale * width);
    x = lamna_scale(g, lamna_cast(g, x, LAMNA_F32), 255);
    lamna_output(g, "pixels", lamna_cast(g, x, LAMNA_U8));
    lamna_output(g, "row_sums", lamna_sum(g, lamna_reshape(g, x, LAMNA_SHAPE(scale * height, -1))));
}

lamna_recipe lamna_upscaler_recipe(const lamna_upscaler *upscaler, lamna_size size,
                                   lamna_enlargement *context) {
    const lamna_hash dtype = lamna_hash_number((lamna_hash){0}, upscaler->session->dtype);
    *context = (lamna_enlargement){upscaler, size};
    return (lamna_recipe){
        .name = "esrgan",
        .network = lamna_hash_bytes(dtype, &upscaler->config, sizeof upscaler->config),
        .variant = lamna_hash_bytes((lamna_hash){0}, &size, sizeof size),
        .build = build,
        .context = context,
        .weights = lamna_tensors_source(upscaler->tensors),
    };
}

// Along one axis. All tiles have one length, so that one plan serves them.
typedef struct {
    int start;    // of the tile
    int from, to; // the part of it that is kept, in the picture's coordinates
} span;

static int tiles_along(int side) {
    return side <= TILE ? 1 : (int)lamna_ceil_div(side - 2 * MARGIN, TILE - 2 * MARGIN);
}

// Tiles start on the grid of the fold, so the last may reach a little past the picture.
static span span_at(int index, int side, int fold) {
    const int stride = TILE - 2 * MARGIN,
              last = (int)lamna_round_up((size_t)LAMNA_MAX(side - TILE, 0), (size_t)fold);
    return (span){LAMNA_MIN(index * stride, last), index ? index * stride + MARGIN : 0,
                  index + 1 < tiles_along(side) ? (index + 1) * stride + MARGIN : side};
}

typedef struct {
    lamna_routine *routine;
    const lamna_bitmap *picture;
    lamna_bitmap *result;
    lamna_size size; // of a tile
    int scale, fold;
    uint8_t *pixels; // room for an enlarged tile
    float *row_sums;
} tiling;

static uint8_t *pixel_at(uint8_t *pixels, int width, int x, int y) {
    return pixels + 3 * ((ptrdiff_t)y * width + x);
}

static bool run_tile(const tiling *t, lamna_error *err) {
    const size_t bytes = 3 * lamna_size_pixels(t->size), scale = (size_t)t->scale;
    const size_t rows = scale * (size_t)t->size.height;
    if (!lamna_routine_write(t->routine, "picture", t->pixels, bytes, err) ||
        !lamna_routine_run(t->routine, LAMNA_STAGE_STEP, err) ||
        !lamna_routine_read(t->routine, "pixels", t->pixels, bytes * scale * scale, err) ||
        !lamna_routine_read(t->routine, "row_sums", t->row_sums, rows * sizeof(float), err))
        return false;
    for (size_t i = 0; i < rows; i++)
        if (!isfinite(t->row_sums[i]))
            return lamna_fail(
                err, LAMNA_NUMERIC,
                "the upscaler gave values that are not finite (NaN): try the precision fp32; if that fails too, the weights are damaged");
    return true;
}

static bool enlarge_tile(const tiling *t, span across, span down, lamna_error *err) {
    const lamna_bitmap *in = t->picture;
    const int s = t->scale;
    for (int y = 0; y < t->size.height; y++)
        for (int x = 0; x < t->size.width; x++)
            memcpy(pixel_at(t->pixels, t->size.width, x, y),
                   pixel_at(in->pixels, in->width, LAMNA_MIN(across.start + x, in->width - 1),
                            LAMNA_MIN(down.start + y, in->height - 1)),
                   3);
    if (!run_tile(t, err)) return false;

    for (int y = s * down.from; y < s * down.to; y++)
        memcpy(pixel_at(t->result->pixels, t->result->width, s * across.from, y),
               pixel_at(t->pixels, s * t->size.width, s * (across.from - across.start),
                        y - s * down.start),
               (size_t)(across.to - across.from) * (size_t)s * 3);
    return true;
}

static bool enlarge_tiles(lamna_engine *engine, const tiling *t, const lamna_callbacks *callbacks,
                          lamna_error *err) {
    const int width = t->picture->width, height = t->picture->height;
    const int columns = tiles_along(width), count = columns * tiles_along(height);
    lamna_engine_enter(engine);
    bool ok = lamna_engine_place(engine, &t->routine, 1, err);
    for (int i = 0; ok && i <= count; i++) {
        lamna_report(callbacks, (lamna_progress){LAMNA_PHASE_DECODE, (uint64_t)i, (uint64_t)count});
        ok = i == count || (lamna_may_go_on(callbacks, err) &&
                            enlarge_tile(t, span_at(i % columns, width, t->fold),
                                         span_at(i / columns, height, t->fold), err));
    }
    lamna_engine_leave(engine);
    return ok;
}

static lamna_bitmap *make_result(const lamna_bitmap *picture, int scale, lamna_error *err) {
    const lamna_size size = {picture->width * scale, picture->height * scale};
    if (lamna_size_pixels(size) > (size_t)4 * LAMNA_MAX_PIXELS) {
        lamna_error_set(
            err, LAMNA_INVALID,
            "the result would be %dx%d, and the limit is %d pixels; start from a smaller picture",
            size.width, size.height, 4 * LAMNA_MAX_PIXELS);
        return NULL;
    }
    return lamna_bitmap_create(size, 3, err);
}

bool lamna_upscale(lamna_upscaler *upscaler, const lamna_bitmap *picture,
                   const lamna_callbacks *given, lamna_bitmap **out, lamna_error *err) {
    lamna_callbacks callbacks;
    *out = NULL;
    if (!lamna_struct_read(&callbacks, sizeof callbacks, given, err) ||
        !lamna_bitmap_check(picture, 3, "the picture", err))
        return false;

    const int scale = lamna_upscaler_scale(upscaler);
    tiling t = {NULL,
                picture,
                make_result(picture, scale, err),
                {LAMNA_MIN(picture->width, TILE), LAMNA_MIN(picture->height, TILE)},
                scale,
                upscaler->config.fold};
    lamna_enlargement context;
    const lamna_recipe recipe = lamna_upscaler_recipe(upscaler, t.size, &context);
    lamna_engine *engine = upscaler->session->engine;
    bool ok = t.result &&
              (t.pixels = lamna_alloc(3 * lamna_size_pixels(t.size), (size_t)scale * (size_t)scale,
                                      err)) &&
              (t.row_sums = lamna_alloc((size_t)scale * TILE, sizeof(float), err)) &&
              lamna_engine_acquire(engine, &recipe, &t.routine, err) &&
              enlarge_tiles(engine, &t, &callbacks, err);

    lamna_routine_release(t.routine);
    lamna_free(t.row_sums);
    lamna_free(t.pixels);
    if (!ok) lamna_free(t.result);
    *out = ok ? t.result : NULL;
    return ok;
}

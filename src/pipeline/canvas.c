#include "pipeline/canvas.h"

#include "image/ops.h"

#include <math.h>

enum { MAX_SIDE = 16384, MARKED = 128 };

lamna_bitmap *lamna_bitmap_create(lamna_size size, int channels, lamna_error *err) {
    lamna_bitmap *b = lamna_alloc(1, sizeof *b + (size_t)channels * lamna_size_pixels(size), err);
    if (b) *b = (lamna_bitmap){size.width, size.height, channels, (uint8_t *)(b + 1)};
    return b;
}

bool lamna_bitmap_check(const lamna_bitmap *b, int channels, const char *what, lamna_error *err) {
    if (!b || !b->pixels || b->width < 1 || b->height < 1 || b->channels != channels)
        return lamna_fail(err, LAMNA_INVALID, "%s needs pixels, with %d channel%s", what, channels,
                          channels == 1 ? "" : "s");
    if (LAMNA_MAX(b->width, b->height) <= MAX_SIDE &&
        lamna_size_pixels(lamna_size_of(b)) <= LAMNA_MAX_PIXELS)
        return true;
    return lamna_fail(err, LAMNA_INVALID,
                      "%s is %dx%d, and the limit is %d a side and %d pixels; make it smaller",
                      what, b->width, b->height, MAX_SIDE, LAMNA_MAX_PIXELS);
}

bool lamna_bitmap_write(lamna_routine *routine, const char *port, const lamna_bitmap *bitmap,
                        lamna_error *err) {
    size_t bytes = lamna_size_pixels(lamna_size_of(bitmap)) * (size_t)bitmap->channels;
    return lamna_routine_write(routine, port, bitmap->pixels, bytes, err);
}

static lamna_rectangle all_of(lamna_size size) {
    return (lamna_rectangle){0, 0, size.width, size.height};
}

lamna_canvas lamna_canvas_plain(lamna_size picture, lamna_size painting, lamna_filter filter) {
    return (lamna_canvas){picture,  {0, 0},          picture,          painting,
                          painting, all_of(picture), all_of(painting), filter};
}

static void take_in(lamna_rectangle *bounds, lamna_rectangle more) {
    if (more.left >= more.right || more.top >= more.bottom) return;
    if (!bounds->right) *bounds = more;
    *bounds = (lamna_rectangle){
        LAMNA_MIN(bounds->left, more.left), LAMNA_MIN(bounds->top, more.top),
        LAMNA_MAX(bounds->right, more.right), LAMNA_MAX(bounds->bottom, more.bottom)};
}

// Around all that is to be painted, in the extended picture; all zeros where nothing is.
static lamna_rectangle marked_bounds(const lamna_canvas *c, const lamna_bitmap *mask) {
    const lamna_rectangle in = c->inside;
    const int width = c->extended.width, height = c->extended.height;
    lamna_rectangle marks = {0}, bounds = {0};
    for (int y = 0; mask && y < mask->height; y++)
        for (int x = 0; x < mask->width; x++)
            if (mask->pixels[(ptrdiff_t)y * mask->width + x] >= MARKED)
                take_in(&marks, (lamna_rectangle){x, y, x + 1, y + 1});

    const double across = (double)c->picture.width / c->mask.width;
    const double down = (double)c->picture.height / c->mask.height;
    take_in(&bounds, (lamna_rectangle){in.left + (int)(marks.left * across),
                                       in.top + (int)(marks.top * down),
                                       in.left + (int)ceil(marks.right * across),
                                       in.top + (int)ceil(marks.bottom * down)});
    take_in(&bounds, (lamna_rectangle){0, 0, in.left, height});
    take_in(&bounds, (lamna_rectangle){0, 0, width, in.top});
    take_in(&bounds, (lamna_rectangle){in.right, 0, width, height});
    take_in(&bounds, (lamna_rectangle){0, in.bottom, width, height});
    return bounds;
}

// Grows a span about its middle to that length, and slides it to lie within [0, limit).
static void widen(int *start, int *end, double length, int limit) {
    int own = *end - *start, wanted = (int)fmin(fmax(length, own), limit);
    *start = LAMNA_MAX(LAMNA_MIN(*start - (wanted - own) / 2, limit - wanted), 0);
    *end = *start + wanted;
}

// The bounds with room around them, and as nearly in the painting's proportions as the frame
// allows.
static lamna_rectangle surroundings(const lamna_canvas *c, lamna_rectangle r, int padding) {
    const int room = padding + (int)ceilf(3 * c->blur);
    r = (lamna_rectangle){LAMNA_MAX(r.left - room, 0), LAMNA_MAX(r.top - room, 0),
                          LAMNA_MIN(r.right + room, c->frame.width),
                          LAMNA_MIN(r.bottom + room, c->frame.height)};
    const double width = r.right - r.left, height = r.bottom - r.top;
    widen(&r.left, &r.right, height * c->painting.width / c->painting.height, c->frame.width);
    widen(&r.top, &r.bottom, width * c->painting.height / c->painting.width, c->frame.height);
    return r;
}

static bool add_margins(lamna_canvas *c, lamna_margins m, lamna_error *err) {
    const int64_t width = (int64_t)m.left + c->picture.width + m.right;
    const int64_t height = (int64_t)m.top + c->picture.height + m.bottom;
    if ((m.left | m.top | m.right | m.bottom) < 0 || width > MAX_SIDE || height > MAX_SIDE ||
        width * height > LAMNA_MAX_PIXELS)
        return lamna_fail(
            err, LAMNA_INVALID,
            "the margins to outpaint must be 0 or more, and leave the picture within %d a side and %d pixels",
            MAX_SIDE, LAMNA_MAX_PIXELS);
    c->extended = (lamna_size){(int)width, (int)height};
    c->inside = (lamna_rectangle){m.left, m.top, (int)width - m.right, (int)height - m.bottom};
    return true;
}

static bool place_mask(const lamna_session *session, const lamna_request *r, lamna_canvas *c,
                       lamna_error *err) {
    if (r->mask && !lamna_bitmap_check(r->mask, 1, "the mask", err)) return false;
    c->mask = r->mask ? lamna_size_of(r->mask) : (lamna_size){1, 1};
    c->blur = (float)r->mask_blur;
    const lamna_rectangle bounds = marked_bounds(c, r->mask);
    if (!bounds.right)
        return lamna_fail(
            err, LAMNA_INVALID,
            "the mask marks nothing; make it white where the picture is to be painted");
    if (r->mask && !lamna_size_equal(c->mask, c->picture))
        lamna_notify(session, "The mask is %dx%d, and was fitted to the picture's %dx%d.",
                     c->mask.width, c->mask.height, c->picture.width, c->picture.height);

    if (r->area != LAMNA_AREA_RESIZED) c->frame = c->extended;
    c->region =
        r->area == LAMNA_AREA_MASKED ? surroundings(c, bounds, r->mask_padding) : all_of(c->frame);
    return true;
}

bool lamna_canvas_lay_out(const lamna_session *session, const lamna_request *r, lamna_canvas *c,
                          lamna_error *err) {
    if (!lamna_bitmap_check(r->init, 3, "the picture to start from", err)) return false;
    *c = lamna_canvas_plain(lamna_size_of(r->init), (lamna_size){r->width, r->height}, r->resample);
    if (!add_margins(c, r->outpaint, err)) return false;
    if ((r->mask || !lamna_size_equal(c->extended, c->picture)) && !place_mask(session, r, c, err))
        return false;

    // Less than this is what rounding a size does.
    const double stretch =
        (double)c->frame.width * c->extended.height / c->frame.height / c->extended.width;
    if (fabs(log(stretch)) > 0.05)
        lamna_notify(session, "The picture is %dx%d, and was stretched to %dx%d.",
                     c->extended.width, c->extended.height, c->frame.width, c->frame.height);
    return true;
}

lamna_canvas lamna_canvas_enlarge(lamna_canvas c, lamna_size painting, lamna_area area) {
    c.painting = painting;
    if (area != LAMNA_AREA_RESIZED) return c;
    c.frame = painting;
    c.region = all_of(painting);
    return c;
}

// Graph fragments.

lamna_value lamna_picture_input(lamna_graph *g, const char *name, lamna_size size, int channels,
                                lamna_stage stage) {
    const lamna_type type = {LAMNA_U8, LAMNA_SHAPE(1, size.height, size.width, channels)};
    return lamna_input(g, name, type, stage);
}

static lamna_value resize(lamna_graph *g, lamna_value x, lamna_size size, lamna_filter filter) {
    return lamna_resize(g, x, size.width, size.height, filter);
}

static lamna_value to_painting(lamna_graph *g, const lamna_canvas *c, lamna_value x,
                               lamna_filter filter) {
    const lamna_rectangle r = c->region;
    x = lamna_slice(g, lamna_slice(g, x, 1, r.top, r.bottom - r.top), 2, r.left, r.right - r.left);
    return resize(g, x, c->painting, filter);
}

// From over the picture to the frame, with black in the margins.
static lamna_value to_frame(lamna_graph *g, const lamna_canvas *c, lamna_value x) {
    if (!lamna_size_equal(c->extended, c->picture))
        x = lamna_resize_onto(g, x, c->extended.width, c->extended.height, c->inside,
                              LAMNA_FILTER_LANCZOS);
    return resize(g, x, c->frame, LAMNA_FILTER_LANCZOS);
}

// f32: 1 where x is below the limit, and 0 elsewhere.
static lamna_value below(lamna_graph *g, lamna_value x, double limit) {
    return lamna_binary(g, LAMNA_FN_LESS, lamna_cast(g, x, LAMNA_F32), lamna_scalar(g, limit));
}

static lamna_value as_levels(lamna_graph *g, lamna_value x) {
    return lamna_cast(g, lamna_scale(g, x, 255), LAMNA_U8);
}

lamna_frame lamna_canvas_frame(lamna_graph *g, const lamna_canvas *c, lamna_stage stage) {
    lamna_value x = lamna_picture_input(g, "picture", c->picture, 3, stage);
    x = lamna_extend(g, x, c->extended.width, c->extended.height, c->inside.left, c->inside.top);
    lamna_frame frame = {resize(g, x, c->frame, c->filter)};
    if (!c->mask.width) return frame;

    // It is what the mask keeps that is placed, so that black margins come out as marked.
    lamna_value kept = below(g, lamna_picture_input(g, "mask", c->mask, 1, stage), MARKED);
    frame.alpha = below(g, to_frame(g, c, as_levels(g, kept)), MARKED);
    if (c->blur > 0) {
        // At a straight edge the blur is one half, so its double fades out from there.
        lamna_value halo = lamna_scale(g, lamna_blur(g, frame.alpha, c->blur), 2);
        halo = lamna_binary(g, LAMNA_FN_MIN, halo, lamna_scalar(g, 1));
        frame.alpha = lamna_binary(g, LAMNA_FN_MAX, halo, frame.alpha);
    }
    return frame;
}

lamna_value lamna_canvas_pixels(lamna_graph *g, const lamna_canvas *c, lamna_frame frame) {
    return to_painting(g, c, frame.pixels, c->filter);
}

lamna_value lamna_canvas_kept(lamna_graph *g, const lamna_canvas *c, lamna_frame frame) {
    lamna_value kept =
        to_painting(g, c, as_levels(g, below(g, frame.alpha, 0.5)), LAMNA_FILTER_LANCZOS);
    return below(g, below(g, kept, MARKED), 0.5);
}

lamna_value lamna_canvas_overlay(lamna_graph *g, const lamna_canvas *c, lamna_value x) {
    return to_painting(g, c, to_frame(g, c, x), LAMNA_FILTER_LANCZOS);
}

lamna_value lamna_canvas_paste(lamna_graph *g, const lamna_canvas *c, lamna_frame frame,
                               lamna_value painting) {
    const lamna_rectangle r = c->region;
    painting =
        resize(g, painting, (lamna_size){r.right - r.left, r.bottom - r.top}, LAMNA_FILTER_LANCZOS);
    painting = lamna_extend(g, painting, c->frame.width, c->frame.height, r.left, r.top);
    lamna_value change = lamna_sub(g, lamna_cast(g, painting, LAMNA_F32), frame.pixels);
    return lamna_cast(g, lamna_add(g, lamna_mul(g, change, frame.alpha), frame.pixels), LAMNA_U8);
}

#include "pipeline/hint.h"

#include "image/ops.h"

#include <math.h>

bool lamna_hint_check(const lamna_control *c, lamna_error *err) {
    if ((unsigned)c->hint > LAMNA_HINT_SCRIBBLE)
        return lamna_fail(err, LAMNA_INVALID, "there is no hint number %d", (int)c->hint);
    if (!(c->low >= 0 && c->low <= c->high && isfinite(c->high)))
        return lamna_fail(err, LAMNA_INVALID,
                          "Canny's low threshold must be from 0 to its high one, not %g and %g",
                          c->low, c->high);
    return lamna_bitmap_check(c->image, 3, "a ControlNet's picture", err);
}

lamna_hash lamna_hint_key(const lamna_control *c) {
    const double shaping[] = {c->image->width, c->image->height, c->hint, c->low, c->high};
    return lamna_hash_bytes((lamna_hash){0}, shaping, sizeof shaping);
}

// 255 where any channel is dark.
static lamna_value scribble(lamna_graph *g, lamna_value x) {
    x = lamna_binary(g, LAMNA_FN_LESS, lamna_cast(g, x, LAMNA_F32), lamna_scalar(g, 127));
    return lamna_cast(g, lamna_scale(g, lamna_maximum(g, x), 255), LAMNA_U8);
}

lamna_value lamna_hint_draw(lamna_graph *g, const lamna_canvas *canvas, const lamna_control *c) {
    lamna_value x = lamna_picture_input(g, "picture", lamna_size_of(c->image), 3, LAMNA_STAGE_STEP);
    x = lamna_canvas_overlay(g, canvas, x);

    const lamna_shape shape = lamna_shape_of(g, x);
    if (c->hint == LAMNA_HINT_CANNY)
        x = c->high > 0 ? lamna_canny(g, x, c->low, c->high) : lamna_canny(g, x, 100, 200);
    if (c->hint == LAMNA_HINT_SCRIBBLE) x = scribble(g, x);
    return lamna_broadcast(g, x, shape);
}

// The hint alone, for people to look at.

typedef struct {
    lamna_control control;
    lamna_canvas canvas;
} preview;

static void build_preview(lamna_graph *g, void *context) {
    const preview *p = context;
    lamna_output(g, "hint", lamna_copy(g, lamna_hint_draw(g, &p->canvas, &p->control)));
}

static bool draw_preview(lamna_engine *engine, preview *p, uint8_t *pixels, lamna_error *err) {
    const lamna_recipe recipe = {"hint_preview", lamna_hint_key(&p->control),
                                 lamna_hash_bytes((lamna_hash){0}, &p->canvas, sizeof p->canvas),
                                 build_preview, p};
    lamna_routine *routine;
    if (!lamna_engine_acquire(engine, &recipe, &routine, err)) return false;
    lamna_engine_enter(engine);
    bool ok =
        lamna_engine_place(engine, &routine, 1, err) &&
        lamna_bitmap_write(routine, "picture", p->control.image, err) &&
        lamna_routine_run(routine, LAMNA_STAGE_STEP, err) &&
        lamna_routine_read(routine, "hint", pixels, 3 * lamna_size_pixels(p->canvas.painting), err);
    lamna_engine_leave(engine);
    lamna_routine_release(routine);
    return ok;
}

bool lamna_control_hint(lamna_session *session, const lamna_control *control, int width, int height,
                        lamna_bitmap **out, lamna_error *err) {
    preview p;
    *out = NULL;
    if (!lamna_struct_read(&p.control, sizeof p.control, control, err) ||
        !lamna_hint_check(&p.control, err))
        return false;
    lamna_bitmap wanted = *p.control.image;
    if (width) wanted.width = width;
    if (height) wanted.height = height;
    if (!lamna_bitmap_check(&wanted, 3, "the hint", err)) return false;

    const lamna_size size = lamna_size_of(&wanted);
    p.canvas = lamna_canvas_plain(size, size, LAMNA_FILTER_LANCZOS);
    lamna_bitmap *hint = lamna_bitmap_create(size, 3, err);
    if (hint && draw_preview(session->engine, &p, hint->pixels, err))
        *out = hint;
    else
        lamna_free(hint);
    return *out != NULL;
}

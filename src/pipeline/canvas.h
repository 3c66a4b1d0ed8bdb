// Where a source picture goes on its way to the model, and back:
//
//     picture --margins--> extended --resize--> frame --crop--> region --resize--> painting
//
// The frame is what the result shows. Most jobs leave out most of these steps.
#pragma once

#include "graph/build.h"
#include "pipeline/session.h"

#include <lamna/generate.h>

typedef struct {
    int width, height;
} lamna_size;

// It shapes plans, and is hashed as bytes.
typedef struct {
    lamna_size picture, mask; // a mask of 0x0 means that all is painted
    lamna_size extended, frame, painting;
    lamna_rectangle inside; // the picture's place among its margins
    lamna_rectangle region; // of the frame
    lamna_filter filter;
    float blur;
} lamna_canvas;

static inline lamna_size lamna_size_of(const lamna_bitmap *bitmap) {
    return (lamna_size){bitmap->width, bitmap->height};
}

static inline bool lamna_size_equal(lamna_size a, lamna_size b) {
    return a.width == b.width && a.height == b.height;
}

static inline size_t lamna_size_pixels(lamna_size size) {
    return (size_t)size.width * (size_t)size.height;
}

// lamna_free() frees it together with its pixels.
lamna_bitmap *lamna_bitmap_create(lamna_size size, int channels, lamna_error *err);
// `what` names it in the message.
bool lamna_bitmap_check(const lamna_bitmap *bitmap, int channels, const char *what,
                        lamna_error *err);
bool lamna_bitmap_write(lamna_routine *routine, const char *port, const lamna_bitmap *bitmap,
                        lamna_error *err);

// The canvas of a picture that is only resized.
lamna_canvas lamna_canvas_plain(lamna_size picture, lamna_size painting, lamna_filter filter);
// That of a request with `init`. It checks the pictures, and tells the user what had to be fitted.
bool lamna_canvas_lay_out(const lamna_session *session, const lamna_request *request,
                          lamna_canvas *out, lamna_error *err);

// A masked canvas for painting again at a larger size. A frame that was resized grows too.
lamna_canvas lamna_canvas_enlarge(lamna_canvas canvas, lamna_size painting, lamna_area area);

// Graph fragments, on pictures [1, H, W, C].

lamna_value lamna_picture_input(lamna_graph *g, const char *name, lamna_size size, int channels,
                                lamna_stage stage);

typedef struct {
    lamna_value pixels; // u8
    lamna_value
        alpha; // f32, with one channel: the painting's share in the result. 0 without a mask
} lamna_frame;

// From the inputs "picture" and, if there is a mask, "mask".
lamna_frame lamna_canvas_frame(lamna_graph *g, const lamna_canvas *canvas, lamna_stage stage);
// u8, of the painting's size.
lamna_value lamna_canvas_pixels(lamna_graph *g, const lamna_canvas *canvas, lamna_frame frame);
// f32 of that size: 1 where the picture is kept, and 0 where it is painted.
lamna_value lamna_canvas_kept(lamna_graph *g, const lamna_canvas *canvas, lamna_frame frame);
// u8 of that size, from a picture of any size that lies over the source picture.
lamna_value lamna_canvas_overlay(lamna_graph *g, const lamna_canvas *canvas, lamna_value x);
// The frame, with a u8 painting laid into it.
lamna_value lamna_canvas_paste(lamna_graph *g, const lamna_canvas *canvas, lamna_frame frame,
                               lamna_value painting);

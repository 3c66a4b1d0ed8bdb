// Fitting a picture on the host to another size. It is resampled on the session's device.
#pragma once

#include "base/error.h"

#include <lamna/graph.h>
#include <lamna/image.h>

// How a picture meets a frame of other proportions.
typedef enum {
    LAMNA_STRETCH,
    LAMNA_CROP, // it covers the frame, and its middle stays
    LAMNA_FILL, // it lies within the frame, and its edges are drawn out
} lamna_fitting;

lamna_bitmap *lamna_picture_create(int width, int height, lamna_error *err); // black

// Pictures here are RGB. Free each with lamna_image_free().
bool lamna_fit_picture(lamna_session *session, const lamna_bitmap *picture, int width, int height,
                       lamna_fitting fitting, lamna_filter filter, lamna_bitmap **out,
                       lamna_error *err);

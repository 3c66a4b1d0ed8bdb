// Settings without a prompt, which only enlarge their picture: to cover `width` and `height`, or by
// `hires_scale`, or else by the upscaler's own factor. What lies past both sides that were asked
// for is cut off, unless `inpaint_area` is "whole".
#pragma once

#include "studio/settings.h"

#include <lamna/upscale.h>

enum { LAMNA_ENLARGED_SIDES = 4 }; // how many times `most_side` a result's side may be

// Without an upscaler it resamples. Free the result with
// lamna_image_free().
bool lamna_enlarge(lamna_session *session, lamna_upscaler *upscaler, const lamna_settings *settings,
                   int most_side, const lamna_callbacks *callbacks, lamna_bitmap **out,
                   lamna_error *err);

// An enlarged picture says what its source says of its making.
bool lamna_enlarge_record(const lamna_settings *settings, lamna_settings *out, lamna_error *err);

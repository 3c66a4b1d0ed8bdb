#include "studio/enlarge.h"

#include "studio/fitting.h"
#include "studio/formats.h"

#include <math.h>

#define SLACK 1e-6 // so that a side which was asked for is not rounded down to the one below

bool lamna_enlarge(lamna_session *session, lamna_upscaler *upscaler, const lamna_settings *settings,
                   int most_side, const lamna_callbacks *callbacks, lamna_bitmap **out,
                   lamna_error *err) {
    lamna_bitmap *source = NULL, *larger = NULL;
    if (!lamna_image_read(settings->values[LAMNA_SET_INIT], LAMNA_PIXELS_RGB, &source, err))
        return false;
    const int own = upscaler ? lamna_upscaler_scale(upscaler) : 1,
              most = LAMNA_ENLARGED_SIDES * most_side;
    double scale = lamna_settings_number(settings, LAMNA_SET_HIRES_SCALE, 0);
    if (scale == 0) scale = upscaler ? own : 2;
    const bool has_size = settings->values[LAMNA_SET_WIDTH] && settings->values[LAMNA_SET_HEIGHT];
    const bool crops = has_size && !lamna_settings_is(settings, LAMNA_SET_AREA, "whole");
    const double across = lamna_settings_number(settings, LAMNA_SET_WIDTH, 0),
                 down = lamna_settings_number(settings, LAMNA_SET_HEIGHT, 0);
    if (across > 0 || down > 0) scale = fmax(across / source->width, down / source->height);
    const int width = (int)(crops ? across : fmin(source->width * scale + SLACK, INT32_MAX));
    const int height = (int)(crops ? down : fmin(source->height * scale + SLACK, INT32_MAX));
    const bool is_nearest = lamna_settings_is(settings, LAMNA_SET_RESAMPLE, "nearest");

    const int side = LAMNA_MAX(source->width, source->height) * own;
    bool ok =
        (LAMNA_MAX(side, LAMNA_MAX(width, height)) <= most && width > 0 && height > 0) ||
        lamna_fail(err, LAMNA_INVALID,
                   "an enlarged side must be from 1 to this server's limit of %d pixels", most);
    ok = ok && (!upscaler || lamna_upscale(upscaler, source, callbacks, &larger, err)) &&
         lamna_fit_picture(session, larger ? larger : source, width, height,
                           crops ? LAMNA_CROP : LAMNA_STRETCH,
                           is_nearest ? LAMNA_FILTER_NEAREST : LAMNA_FILTER_LANCZOS, out, err);
    lamna_image_free(larger);
    lamna_image_free(source);
    return ok;
}

bool lamna_enlarge_record(const lamna_settings *settings, lamna_settings *out, lamna_error *err) {
    if (!lamna_settings_load(out, settings->values[LAMNA_SET_INIT], NULL))
        lamna_settings_release(out);
    return out->values[LAMNA_SET_PROMPT] || lamna_settings_set(out, LAMNA_SET_PROMPT, "", err);
}

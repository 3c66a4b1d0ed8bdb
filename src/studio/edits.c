#include "studio/edits.h"

#include "base/file.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

// The place of the word among choices such as "a|b|c"; or -1.
static int place_among(const char *choices, const char *word) {
    for (int place = 0; word && *choices; place++) {
        size_t size = strcspn(choices, "|");
        if (size == strlen(word) && strncasecmp(choices, word, size) == 0) return place;
        choices += size + (choices[size] == '|');
    }
    return -1;
}

static int choice_of(const lamna_settings *settings, lamna_setting_id id) {
    return place_among(lamna_setting_table[id].value_name, settings->values[id]);
}

static bool read_number(const char *text, double *out) {
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !isfinite(number)) return false;
    *out = number;
    return true;
}

static bool read_option(const char *option, lamna_control *c) {
    const struct {
        const char *key;
        double *value;
    } numbers[] = {{"start=", &c->start},
                   {"end=", &c->end},
                   {"low=", &c->low},
                   {"high=", &c->high},
                   {"", &c->weight}};
    int hint = place_among("given|canny|scribble", lamna_after(option, "hint="));
    int mode = place_among("balanced|prompt|controlnet", lamna_after(option, "mode="));
    if (hint >= 0) c->hint = (lamna_hint)hint;
    if (mode >= 0) c->mode = (lamna_control_mode)mode;
    for (size_t i = 0; i < LAMNA_COUNT(numbers); i++) {
        const char *value = lamna_after(option, numbers[i].key);
        if (value && read_number(value, numbers[i].value)) return true;
    }
    return hint >= 0 || mode >= 0;
}

bool lamna_control_entry_read(const char *entry, size_t size, lamna_pool *pool,
                              lamna_control_entry *out, lamna_error *err) {
    char *text = lamna_pool_alloc(pool, size + 1, 1, err), *colon;
    if (!text) return false;
    *out = (lamna_control_entry){{sizeof out->control, memcpy(text, entry, size), .weight = 1,
                                  .end = 1, .low = 100, .high = 200}};
    while ((colon = strrchr(text, ':')) && read_option(colon + 1, &out->control)) *colon = '\0';
    out->named = strlen(text);

    // Either path may hold colons, so the picture is the longest ending that is a file.
    char *split = strchr(text, ':');
    while (split && !lamna_file_exists(split + 1)) split = strchr(split + 1, ':');
    if (!split && colon && !strchr(colon, '=')) split = colon;
    if (!split || split == text || !split[1])
        return lamna_fail(
            err, LAMNA_INVALID,
            "--control \"%.*s\" is not MODEL:IMAGE followed by any of :WEIGHT, :start=S, :end=E, "
            ":mode=balanced|prompt|controlnet, :hint=given|canny|scribble, :low=L and :high=H",
            (int)size, entry);
    *split = '\0';
    out->image = split + 1;
    return true;
}

static bool read_bitmap(lamna_edits *edits, const char *path, lamna_pixels kind,
                        const lamna_bitmap **out, lamna_error *err) {
    if (!path || !*path) return true;
    if (!LAMNA_PUSH(edits->bitmaps, err, NULL)) return false;
    lamna_bitmap **own = &edits->bitmaps.items[edits->bitmaps.count - 1];
    bool ok = lamna_image_read(path, kind, own, err);
    *out = *own;
    return ok;
}

static bool read_controls(lamna_edits *edits, lamna_settings *settings, lamna_request *r,
                          lamna_error *err) {
    const char *rest = settings->values[LAMNA_SET_CONTROLS], *line;
    for (size_t size; (line = lamna_next_line(&rest, &size));) {
        lamna_control_entry entry;
        if (!lamna_control_entry_read(line, size, &settings->pool, &entry, err) ||
            !read_bitmap(edits, entry.image, LAMNA_PIXELS_RGB, &entry.control.image, err) ||
            !LAMNA_PUSH(edits->controls, err, entry.control))
            return false;
    }
    r->controls = edits->controls.items;
    r->control_count = edits->controls.count;
    return true;
}

static bool read_margins(const char *text, lamna_margins *out, lamna_error *err) {
    int sides[4] = {0}, count = 0;
    const char *at = text;
    for (size_t digits; count < 4 && (digits = strspn(at, "0123456789")) > 0 && digits < 6;) {
        sides[count++] = (int)strtol(at, NULL, 10);
        at += digits + strspn(at + digits, ", ");
    }
    if (*at || (count != 1 && count != 4))
        return lamna_fail(err, LAMNA_INVALID,
                          "--outpaint \"%s\" is not a number of pixels, or four such as 0,0,128,0",
                          text);
    *out = (lamna_margins){sides[0], sides[1 % count], sides[2 % count], sides[3 % count]};
    return true;
}

// A size that was not asked for takes the picture's proportions, and its size too unless that is
// far beyond what the model knows.
static bool follow_size(lamna_settings *settings, lamna_request *r, double width, double height,
                        double usual, lamna_error *err) {
    const bool has_width = settings->values[LAMNA_SET_WIDTH],
               has_height = settings->values[LAMNA_SET_HEIGHT];
    const bool too_large = !has_width && !has_height && width * height > 4 * usual;
    if (has_width && has_height) return true;

    double scale = has_width ? r->width / width : has_height ? r->height / height : 1;
    if (too_large) scale = sqrt(usual / (width * height));
    r->width = (int)fmin(round(width * scale), 1 << 20);
    r->height = (int)fmin(round(height * scale), 1 << 20);
    return !too_large ||
           lamna_settings_note(
               settings, err,
               "The picture is %.0fx%.0f, far larger than the model's own size, so it is painted smaller; --size chooses another.",
               width, height);
}

static bool is_masked(const lamna_settings *settings) {
    return lamna_settings_has(settings, LAMNA_SET_MASK) ||
           lamna_settings_has(settings, LAMNA_SET_OUTPAINT);
}

static bool choose_for_mask(lamna_settings *settings, lamna_request *r, lamna_error *err) {
    const char **values = settings->values;
    if (!values[LAMNA_SET_STRENGTH]) r->strength = 1;
    if (!lamna_settings_has(settings, LAMNA_SET_AREA))
        values[LAMNA_SET_AREA] =
            values[LAMNA_SET_WIDTH] || values[LAMNA_SET_HEIGHT] ? "resized" : "whole";
    r->area = (lamna_area)choice_of(settings, LAMNA_SET_AREA);
    return !lamna_settings_has(settings, LAMNA_SET_OUTPAINT) ||
           read_margins(values[LAMNA_SET_OUTPAINT], &r->outpaint, err);
}

// AUTOMATIC1111 has one strength for both uses. SHARK Studio saves the usual one in every file.
static bool use_strength_without_init(lamna_settings *settings, lamna_request *r,
                                      lamna_error *err) {
    if (!settings->values[LAMNA_SET_STRENGTH] || lamna_settings_has(settings, LAMNA_SET_SCRIPT))
        return true;
    if (r->hires_scale != 0 && !settings->values[LAMNA_SET_HIRES_STRENGTH]) {
        r->hires_strength = r->strength;
        settings->values[LAMNA_SET_HIRES_STRENGTH] = settings->values[LAMNA_SET_STRENGTH];
        return true;
    }
    return lamna_settings_is(settings, LAMNA_SET_STRENGTH, "0.8") ||
           lamna_settings_note(
               settings, err,
               "The strength has no effect without a picture to start from (--init).");
}

bool lamna_edits_read(lamna_edits *edits, lamna_settings *settings, const lamna_model *model,
                      lamna_request *r, lamna_error *err) {
    static const lamna_filter filters[] = {LAMNA_FILTER_LANCZOS,  LAMNA_FILTER_NEAREST,
                                           LAMNA_FILTER_BILINEAR, LAMNA_FILTER_BICUBIC,
                                           LAMNA_FILTER_HAMMING,  LAMNA_FILTER_BOX};
    const size_t filter = (size_t)choice_of(settings, LAMNA_SET_RESAMPLE);
    r->resample = filters[filter < LAMNA_COUNT(filters) ? filter : 0];
    if (!read_bitmap(edits, settings->values[LAMNA_SET_INIT], LAMNA_PIXELS_RGB, &r->init, err) ||
        !read_bitmap(edits, settings->values[LAMNA_SET_MASK], LAMNA_PIXELS_MASK, &r->mask, err) ||
        !read_controls(edits, settings, r, err) ||
        (is_masked(settings) && !choose_for_mask(settings, r, err)) ||
        (!r->init && !use_strength_without_init(settings, r, err)))
        return false;

    const lamna_bitmap *lead = r->init || !r->control_count ? r->init : r->controls[0].image;
    if (!lead || r->area == LAMNA_AREA_MASKED) return true;

    const lamna_model_info *info = lamna_model_describe(model);
    const lamna_margins *m = &r->outpaint;
    const double width = m->left + lead->width + m->right,
                 height = m->top + lead->height + m->bottom;
    if (info->upscales)
        return follow_size(settings, r, width * info->size_unit, height * info->size_unit, INFINITY,
                           err);
    lamna_request usual = {sizeof usual};
    lamna_model_defaults(model, &usual);
    return follow_size(settings, r, width, height, (double)usual.width * usual.height, err);
}

void lamna_edits_drop_idle(lamna_settings *settings) {
    if (lamna_settings_has(settings, LAMNA_SET_SCRIPT)) return; // which may read any of them
    const char **values = settings->values;
    const bool init = lamna_settings_has(settings, LAMNA_SET_INIT);
    const bool hires = lamna_settings_number(settings, LAMNA_SET_HIRES_SCALE, 0) != 0;
    if (!init) values[LAMNA_SET_STRENGTH] = NULL;
    if (!init && !hires) values[LAMNA_SET_RESAMPLE] = NULL;
    if (!is_masked(settings)) values[LAMNA_SET_MASK_BLUR] = values[LAMNA_SET_AREA] = NULL;
    if (!lamna_settings_is(settings, LAMNA_SET_AREA, "masked"))
        values[LAMNA_SET_MASK_PADDING] = NULL;
    for (int id = LAMNA_SET_HIRES_SCALE; !hires && id <= LAMNA_SET_HIRES_UPSCALER; id++)
        values[id] = NULL;
    if (!lamna_settings_has(settings, LAMNA_SET_REFINER)) values[LAMNA_SET_REFINER_START] = NULL;
}

void lamna_edits_release(lamna_edits *edits) {
    for (size_t i = 0; i < edits->bitmaps.count; i++) lamna_image_free(edits->bitmaps.items[i]);
    lamna_free(edits->bitmaps.items);
    lamna_free(edits->controls.items);
}

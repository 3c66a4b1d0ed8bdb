// Finds out what kind of settings a name or a file holds.
#include "studio/formats.h"

#include "base/file.h"
#include "base/text.h"
#include "base/unicode.h"

#include <lamna/image.h>

enum { MOST_PICTURE_BYTES = 1 << 30, MOST_TEXT_BYTES = LAMNA_PNG_MAX_TEXT };

#define FLAWS                                                                                      \
    "\"negative_prompt\": \"blurry, out of frame, deformed, low quality, text, watermark\","

// SHARK Studio's three. They leave the precision to the device, which makes it fp16 on a GPU.
static const struct {
    const char *name, *json;
} presets[] = {
    {"default_sd_config",
     "{\"prompt\": \"a sports car drifting through a mountain bend, photograph\"," FLAWS
     "\"model\": \"stabilityai/stable-diffusion-2-1-base\", \"width\": 512, \"height\": 512,"
     "\"steps\": 50, \"guidance_scale\": 7.5, \"scheduler\": \"Euler\"}"},
    {"sdxl-30steps",
     "{\"prompt\": \"a cat sitting in fresh snow, photograph\"," FLAWS
     "\"model\": \"stabilityai/stable-diffusion-xl-base-1.0\", \"width\": 1024, \"height\": 1024,"
     "\"steps\": 30, \"guidance_scale\": 7.5, \"scheduler\": \"Euler\"}"},
    {"sdxl-turbo", "{\"prompt\": \"a cat riding a skateboard, photograph\","
                   "\"model\": \"stabilityai/sdxl-turbo\", \"width\": 512, \"height\": 512,"
                   "\"steps\": 2, \"guidance_scale\": 0, \"scheduler\": \"Euler a\"}"},
};

const char *lamna_preset_at(size_t index) {
    return index < LAMNA_COUNT(presets) ? presets[index].name : NULL;
}

// Lamna's JSON comes first, because it keeps any prompt apart from the settings that follow it.
static bool read_picture(lamna_settings *settings, const void *data, size_t size,
                         lamna_error *err) {
    char *text = NULL;
    bool ok = lamna_image_find_text(data, size, LAMNA_SETTINGS_KEY, &text, err);
    if (ok && text)
        ok = lamna_settings_read_json(settings, text, err);
    else if (ok)
        ok = lamna_image_find_text(data, size, LAMNA_PARAMETERS_KEY, &text, err) &&
             (text ? lamna_settings_read_parameters(settings, text, err)
                   : lamna_fail(err, LAMNA_NOT_FOUND,
                                "the picture holds no settings that Lamna reads; use the file as "
                                "it was first saved, or the JSON beside it"));
    lamna_image_free(text);
    return ok;
}

// Text that was pasted from a web page or saved on an old Mac, with plain spaces and line ends.
static void make_plain(const char *text, lamna_buffer *out) {
    for (; *text; text++) {
        bool hard_space = lamna_after(text, "\xC2\xA0") != NULL;
        text += hard_space;
        lamna_append(out, hard_space ? " " : *text == '\r' && text[1] != '\n' ? "\n" : text, 1);
    }
}

static bool read_text(lamna_settings *settings, const char *text, lamna_error *err) {
    lamna_buffer plain = {0};
    lamna_print(&plain, "\n");
    make_plain(text, &plain);
    bool ok = lamna_buffer_check(&plain, err);
    // A prompt may start with a brace too, but JSON has no line that starts like this.
    if (ok && strstr(plain.data, "\nSteps: "))
        ok = lamna_settings_read_parameters(settings, plain.data, err);
    else if (ok && strchr(text, '{'))
        ok = lamna_settings_read_json(settings, text, err);
    else if (ok)
        ok = lamna_fail(err, LAMNA_DAMAGED,
                        "it holds no settings: give a JSON object, a PNG, or a picture's "
                        "parameters with their \"Steps: \" line");
    lamna_buffer_release(&plain);
    return ok;
}

bool lamna_settings_read(lamna_settings *settings, const void *data, size_t size,
                         lamna_error *err) {
    if (lamna_image_format_of(data, size)) return read_picture(settings, data, size, err);
    if (size > MOST_TEXT_BYTES)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "settings come in a PNG, JPEG or WebP, or as JSON of up to %d bytes",
                          MOST_TEXT_BYTES);

    lamna_buffer text = {0};
    bool ok = lamna_decode_text(data, size, &text, err) && read_text(settings, text.data, err);
    lamna_buffer_release(&text);
    return ok;
}

bool lamna_preset_load(lamna_settings *settings, const char *name, lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(presets); i++) {
        const char *rest = lamna_after(name, presets[i].name);
        if (rest && (!*rest || strcmp(rest, ".json") == 0))
            return lamna_settings_read_json(settings, presets[i].json, err);
    }
    return lamna_fail(err, LAMNA_NOT_FOUND,
                      "%s: no such file or preset; check the path, or choose %s, %s or %s", name,
                      presets[0].name, presets[1].name, presets[2].name);
}

bool lamna_settings_load(lamna_settings *settings, const char *name, lamna_error *err) {
    if (!lamna_file_exists(name) || lamna_is_folder(name))
        return lamna_preset_load(settings, name, err);
    lamna_buffer file = {0};
    bool ok = lamna_file_read(name, MOST_PICTURE_BYTES, &file, err) &&
              (lamna_settings_read(settings, file.data, file.size, err) ||
               lamna_fail_within(err, "%s", name));
    lamna_buffer_release(&file);
    return ok;
}

#include "studio/settings.h"

#include "base/text.h"
#include "base/unicode.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define IN(field) offsetof(lamna_request, field)

enum { MOST_SIDE = 16384, MOST_BATCHES = 100000, MOST_BATCH = 256, MOST_TEXT = 1 << 16 };

// clang-format off
const lamna_setting lamna_setting_table[LAMNA_SETTING_COUNT] = {
    [LAMNA_SET_PROMPT] = {"prompt", NULL, "TEXT", NULL, LAMNA_AS_TEXT,
        .place = IN(prompt), .help = "what to draw"},
    [LAMNA_SET_NEGATIVE] = {"negative_prompt", "--negative", "TEXT", NULL, LAMNA_AS_TEXT,
        .place = IN(negative_prompt), .help = "what guidance steers away from"},
    [LAMNA_SET_STEPS] = {"steps", "--steps", "N", "Steps", LAMNA_AS_WHOLE, 1, 1000,
        IN(steps), "denoising steps"},
    [LAMNA_SET_SCHEDULER] = {"scheduler", "--scheduler", "NAME", "Sampler", LAMNA_AS_NAME,
        .place = IN(scheduler), .help = "such as \"DPM++ 2M Karras\"; see `lamna help schedulers`"},
    [LAMNA_SET_GUIDANCE] = {"guidance_scale", "--guidance", "G", "CFG scale", LAMNA_AS_NUMBER,
        0, 1000, IN(guidance), "how closely to follow the prompt; 1 or less is no guidance"},
    [LAMNA_SET_SEED] = {"seed", "--seed", "N", "Seed", LAMNA_AS_SEEDS, 0, MOST_BATCHES,
        .help = "picture i uses N + i; -1, the default, is random"},
    [LAMNA_SET_WIDTH] = {"width", "--width", "N", NULL, LAMNA_AS_WHOLE, 1, MOST_SIDE,
        IN(width), "in pixels; rounded down to a multiple of 8"},
    [LAMNA_SET_HEIGHT] = {"height", "--height", "N", NULL, LAMNA_AS_WHOLE, 1, MOST_SIDE,
        IN(height), "likewise"},
    [LAMNA_SET_MODEL] = {"model", "--model", "FOLDER|FILE|HUB_ID", "Model", LAMNA_AS_NAME,
        .help = "or \"sample\"; the default is " LAMNA_DEFAULT_MODEL},
    [LAMNA_SET_VAE] = {"vae", "--vae", "PATH", "VAE", LAMNA_AS_NAME,
        .help = "a VAE in place of the model's own"},
    [LAMNA_SET_LORAS] = {"loras", "--lora", "FILE[:WEIGHT]", "LoRA", LAMNA_AS_NAMES,
        .help = "a LoRA; give it again for another"},
    [LAMNA_SET_LORA_FOLDER] = {"lora_folder", "--lora-folder", "FOLDER", NULL, LAMNA_AS_NAME,
        .place = IN(lora_folder), .help = "where <lora:name:0.8> in the prompt is found"},
    [LAMNA_SET_EMBEDDINGS] = {"embeddings_folder", "--embeddings", "FOLDER", NULL, LAMNA_AS_NAME,
        .place = IN(embeddings), .help = "textual inversions, for the prompt to name"},
    [LAMNA_SET_EMA] = {"ema", "--ema", NULL, "EMA", LAMNA_AS_SWITCH,
        .help = "take the averaged weights from a file with both sets"},
    [LAMNA_SET_PREDICTION] = {"prediction", "--prediction", "epsilon|v", "Prediction",
        LAMNA_AS_CHOICE, .place = IN(prediction), .help = "what the model was trained to predict"},
    [LAMNA_SET_RESCALE] = {"guidance_rescale", "--guidance-rescale", "R", "CFG rescale",
        LAMNA_AS_NUMBER, 0, 1, IN(guidance_rescale), "0 to 1: tames the glare of strong guidance"},
    [LAMNA_SET_CLIP_SKIP] = {"clip_skip", "--clip-skip", "N", "Clip skip", LAMNA_AS_WHOLE, 0, 32,
        IN(clip_skip), "2 stops the text encoder one layer early"},
    [LAMNA_SET_VARIATION_SEED] = {"variation_seed", "--variation-seed", "N", "Variation seed",
        LAMNA_AS_SEEDS, 0, 1, .help = "a second seed; -1, the default, is random"},
    [LAMNA_SET_VARIATION_STRENGTH] = {"variation_strength", "--variation-strength", "S",
        "Variation seed strength", LAMNA_AS_NUMBER, 0, 1, IN(variation_strength),
        "0 to 1: how far to turn towards the second seed"},
    [LAMNA_SET_NOISE] = {"noise", "--noise", "cpu|gpu", "RNG", LAMNA_AS_CHOICE,
        .help = "cpu as in diffusers and ComfyUI; gpu as in AUTOMATIC1111"},
    [LAMNA_SET_INIT] = {"init_image", "--init", "IMAGE", NULL, LAMNA_AS_NAME,
        .help = "a picture to start from"},
    [LAMNA_SET_STRENGTH] = {"strength", "--strength", "S", "Denoising strength", LAMNA_AS_NUMBER,
        0, 1, IN(strength), "0 to 1: how much of it changes; 0.8, or 1 under a mask"},
    [LAMNA_SET_RESAMPLE] = {"resample_type", "--resample",
        "lanczos|nearest|bilinear|bicubic|hamming|box", NULL, LAMNA_AS_CHOICE,
        .help = "how it is resized"},
    [LAMNA_SET_MASK] = {"mask", "--mask", "IMAGE", NULL, LAMNA_AS_NAME,
        .help = "paint only where this is white"},
    [LAMNA_SET_MASK_BLUR] = {"mask_blur", "--mask-blur", "PIXELS", "Mask blur", LAMNA_AS_NUMBER,
        0, 256, IN(mask_blur), "let the painting fade out past the mask"},
    [LAMNA_SET_AREA] = {"inpaint_area", "--inpaint-area", "resized|whole|masked", NULL,
        LAMNA_AS_CHOICE, .help = "masked spends the whole size on the mask's surroundings"},
    [LAMNA_SET_MASK_PADDING] = {"mask_padding", "--mask-padding", "PIXELS", "Masked area padding",
        LAMNA_AS_WHOLE, 0, MOST_SIDE, IN(mask_padding), "how far those reach; the default is 32"},
    [LAMNA_SET_OUTPAINT] = {"outpaint", "--outpaint", "N|LEFT,TOP,RIGHT,BOTTOM", "Outpaint",
        LAMNA_AS_NAME, .help = "add margins to the picture, and paint them"},
    [LAMNA_SET_CONTROLS] = {"controls", "--control", "MODEL:IMAGE[:WEIGHT]", NULL, LAMNA_AS_NAMES,
        .help = "a ControlNet; add :hint=canny, :start=S, :end=E or :mode=M"},
    [LAMNA_SET_HIRES_SCALE] = {"hires_scale", "--hires", "SCALE", "Hires upscale", LAMNA_AS_NUMBER,
        0, 8, IN(hires_scale), "enlarge the picture, and repaint it at that size"},
    [LAMNA_SET_HIRES_STEPS] = {"hires_steps", "--hires-steps", "N", "Hires steps", LAMNA_AS_WHOLE,
        0, 1000, IN(hires_steps), "the steps of that pass, before its strength cuts them"},
    [LAMNA_SET_HIRES_STRENGTH] = {"hires_strength", "--hires-strength", "S", "Hires strength",
        LAMNA_AS_NUMBER, 0, 1, IN(hires_strength), "0 to 1; the default is 0.6"},
    [LAMNA_SET_HIRES_UPSCALER] = {"hires_upscaler", "--hires-upscaler", "latent|resample|FILE",
        "Hires upscaler", LAMNA_AS_NAME, .place = IN(hires_upscaler),
        .help = "enlarge the latent, or the pixels by a filter or an ESRGAN"},
    [LAMNA_SET_REFINER] = {"refiner", "--refiner", "MODEL", "Refiner", LAMNA_AS_NAME,
        .place = IN(refiner), .help = "a second model, which takes the last steps"},
    [LAMNA_SET_REFINER_START] = {"refiner_start", "--refiner-start", "S", "Refiner switch at",
        LAMNA_AS_NUMBER, 0, 1, IN(refiner_start), "0 to 1: when it takes over; the default is 0.8"},
    [LAMNA_SET_NOISE_LEVEL] = {"noise_level", "--noise-level", "N", "Noise level", LAMNA_AS_WHOLE,
        0, 1000, IN(noise_level), "for the x4 upscaler: more invents more; the default is 20"},
    [LAMNA_SET_SCRIPT] = {"script", "--script", "NAME", NULL, LAMNA_AS_NAME,
        .place = IN(script), .help = "a Lua pipeline from models/scripts; or blend, or tiles"},
    [LAMNA_SET_SCRIPT_OPTIONS] = {"script_options", "--script-option", "NAME=VALUE", NULL,
        LAMNA_AS_NAMES, .place = IN(script_options), .help = "for that script; give it again for another"},
    [LAMNA_SET_BATCH_COUNT] = {"batch_count", "--batch-count", "N", NULL, LAMNA_AS_WHOLE,
        1, MOST_BATCHES, .help = "batches, one after another"},
    [LAMNA_SET_BATCH_SIZE] = {"batch_size", "--batch-size", "N", NULL, LAMNA_AS_WHOLE,
        1, MOST_BATCH, IN(batch_size), "pictures that are made together"},
    [LAMNA_SET_BATCH_POSITION] = {"batch_position", NULL, "N", NULL, LAMNA_AS_WHOLE,
        0, MOST_BATCH - 1, .help = "keep only this picture of the batch; the seed is its own"},
    [LAMNA_SET_PRECISION] = {"precision", "--precision", "fp32|fp16|bf16|fp8", "Precision",
        LAMNA_AS_CHOICE, .help = "the default is fp16 on a GPU and fp32 on a CPU"},
    [LAMNA_SET_DEVICE] = {"device", "--device", "DRIVER[://N]", NULL, LAMNA_AS_NAME,
        .help = "see `lamna devices`; the default is the best there"},
    [LAMNA_SET_TARGET] = {"target_triple", "--target", "NAME", NULL, LAMNA_AS_NAME,
        .help = "the card to compile for, such as gfx1100; with --dump it may be absent"},
    [LAMNA_SET_MEMORY_LIMIT] = {"memory_limit", "--memory-limit", "SIZE", NULL, LAMNA_AS_NAME,
        .help = "the most to take of the device's memory, such as 6GB"},
    [LAMNA_SET_ONDEMAND] = {"ondemand", "--ondemand", NULL, NULL, LAMNA_AS_SWITCH,
        .help = "hold one network on the device at a time"},
};
// clang-format on

// Other programs' words for a choice or a switch.
static const struct {
    const char *word, *meaning;
} synonyms[] = {
    {"v_prediction", "v"}, {"eps", "epsilon"}, {"NV", "gpu"},   {"1", "true"},
    {"0", "false"},        {"yes", "true"},    {"no", "false"}, {"Nearest Neighbor", "nearest"},
};

void lamna_settings_release(lamna_settings *settings) {
    lamna_free(settings->notices.items);
    lamna_pool_release(&settings->pool);
    *settings = (lamna_settings){0};
}

const char *lamna_next_line(const char **rest, size_t *size) {
    const char *line = *rest;
    if (!line || !*line) return NULL;
    *size = strcspn(line, "\n");
    *rest = line + *size + (line[*size] != '\0');
    return line;
}

static bool spell_number(const lamna_setting *s, const char *text, lamna_buffer *out,
                         lamna_error *err) {
    char *end, spelled[32];
    double number = strtod(text, &end) + 0.0; // which turns -0 into 0
    if (end == text || *end || strpbrk(text, "xX") || !(number >= s->least && number <= s->most) ||
        (s->type == LAMNA_AS_WHOLE && number != floor(number)))
        return lamna_fail(err, LAMNA_INVALID, "\"%s\" is not a %snumber from %g to %g", text,
                          s->type == LAMNA_AS_WHOLE ? "whole " : "", s->least, s->most);
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(spelled, sizeof spelled, "%.*g", digits, number);
        if (strtod(spelled, NULL) == number) break;
    }
    lamna_print(out, "%s", spelled);
    return true;
}

// "42", "-1", "1, 2" or "[1, 2]"
static bool spell_seeds(const lamna_setting *s, const char *text, lamna_buffer *out,
                        lamna_error *err) {
    static const char gaps[] = SPACES ",[]";
    size_t count = 0;
    for (const char *at = text + strspn(text, gaps); *at; at += strspn(at, gaps), count++) {
        bool negative = *at == '-';
        at += negative || *at == '+';
        size_t digits = strspn(at, "0123456789");
        errno = 0;
        uint64_t seed = strtoull(at, NULL, 10);
        at += digits;
        if (*at == '.') at += 1 + strspn(at + 1, "0");
        if (!digits || (errno && !negative) || !strchr(gaps, *at) || (double)count >= s->most)
            return lamna_fail(err, LAMNA_INVALID,
                              "\"%s\" is not a whole number from 0 to %" PRIu64
                              ", or -1 for random",
                              text, UINT64_MAX);
        lamna_print(out, "%s%s%" PRIu64, count ? "\n" : "", negative && seed ? "-" : "",
                    negative && seed ? 1 : seed);
    }
    if (count == 0) lamna_print(out, "-1");
    return true;
}

static bool spell_choice(const char *choices, const char *text, lamna_buffer *out,
                         lamna_error *err) {
    const char *word = text;
    for (size_t i = 0; i < LAMNA_COUNT(synonyms); i++)
        if (strcasecmp(text, synonyms[i].word) == 0) word = synonyms[i].meaning;
    for (const char *at = choices; *at; at += *at == '|') {
        size_t size = strcspn(at, "|");
        if (size == strlen(word) && strncasecmp(at, word, size) == 0) {
            lamna_append(out, at, size);
            return true;
        }
        at += size;
    }
    return lamna_fail(err, LAMNA_INVALID, "\"%s\" is not one of %s", text, choices);
}

static bool spell_name(const char *text, lamna_buffer *out, lamna_error *err) {
    if (strcasecmp(text, "None") != 0) lamna_print(out, "%s", text);
    return lamna_is_printable(text) ||
           lamna_fail(err, LAMNA_INVALID,
                      "a name cannot hold a line break or another control character; in JSON, "
                      "write each \\ of a path as \\\\");
}

static bool spell_trimmed(const lamna_setting *s, const char *text, lamna_buffer *out,
                          lamna_error *err) {
    switch (s->type) {
    case LAMNA_AS_WHOLE:
    case LAMNA_AS_NUMBER: return spell_number(s, text, out, err);
    case LAMNA_AS_SEEDS: return spell_seeds(s, text, out, err);
    case LAMNA_AS_CHOICE: return !*text || spell_choice(s->value_name, text, out, err);
    case LAMNA_AS_SWITCH: return spell_choice("true|false", text, out, err);
    default: return spell_name(text, out, err);
    }
}

static bool spell(const lamna_setting *s, const char *text, lamna_buffer *out, lamna_error *err) {
    size_t size = strlen(text);
    if (out->size + size > MOST_TEXT)
        return lamna_fail(err, LAMNA_INVALID, "it is over %d bytes long; shorten it", MOST_TEXT);
    if (!lamna_is_utf8(text, size))
        return lamna_fail(err, LAMNA_INVALID, "it is not UTF-8 text; convert it to UTF-8");
    if (s->type == LAMNA_AS_TEXT) {
        lamna_append(out, text, size);
        return true;
    }

    while (size > 0 && strchr(SPACES, text[size - 1])) size--;
    char *copy = lamna_format(err, "%.*s", (int)size, text);
    bool ok = copy && spell_trimmed(s, copy + strspn(copy, SPACES), out, err);
    lamna_free(copy);
    return ok;
}

static bool store(lamna_settings *settings, lamna_setting_id id, const char *earlier,
                  const char *text, lamna_error *err) {
    lamna_buffer value = {0};
    if (earlier) lamna_print(&value, "%s\n", earlier);
    size_t start = value.size;
    bool ok = spell(&lamna_setting_table[id], text, &value, err) && lamna_buffer_check(&value, err);
    if (ok && (!earlier || value.size > start))
        ok = (settings->values[id] = lamna_pool_strdup(&settings->pool, value.data, err)) != NULL;
    lamna_buffer_release(&value);
    return ok;
}

bool lamna_settings_set(lamna_settings *settings, lamna_setting_id id, const char *text,
                        lamna_error *err) {
    return store(settings, id, NULL, text, err);
}

bool lamna_settings_add(lamna_settings *settings, lamna_setting_id id, const char *text,
                        lamna_error *err) {
    enum { MOST_NAMES = 64 };
    if (lamna_setting_table[id].type != LAMNA_AS_NAMES || !lamna_settings_has(settings, id))
        return store(settings, id, NULL, text, err);

    size_t count = 0, size;
    for (const char *rest = settings->values[id]; lamna_next_line(&rest, &size);) count++;
    if (count < MOST_NAMES) return store(settings, id, settings->values[id], text, err);
    return lamna_fail(err, LAMNA_INVALID, "there are over %d; use fewer", MOST_NAMES);
}

bool lamna_settings_print(lamna_settings *settings, lamna_setting_id id, lamna_error *err,
                          const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = lamna_vformat(err, format, arguments);
    va_end(arguments);
    const bool ok = text && lamna_settings_set(settings, id, text, err);
    lamna_free(text);
    return ok;
}

bool lamna_settings_set_size(lamna_settings *settings, const char *text, lamna_error *err) {
    size_t digits = strspn(text, "0123456789 ");
    const char *cross = text + digits, *height = lamna_after(cross, "\xC3\x97"); // U+00D7
    if (*cross == 'x' || *cross == 'X') height = cross + 1;
    if (!*cross) height = text; // a square
    if (!digits || digits > 20 || !height)
        return lamna_fail(err, LAMNA_INVALID, "\"%s\" is not a size, such as 512x768", text);
    return lamna_settings_print(settings, LAMNA_SET_WIDTH, err, "%.*s", (int)digits, text) &&
           lamna_settings_set(settings, LAMNA_SET_HEIGHT, height, err);
}

bool lamna_settings_note(lamna_settings *settings, lamna_error *err, const char *format, ...) {
    char text[1 << 13];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *copy = lamna_pool_strdup(&settings->pool, text, err);
    return copy && LAMNA_PUSH(settings->notices, err, copy);
}

bool lamna_settings_merge(lamna_settings *settings, const lamna_settings *from, lamna_error *err) {
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
        if (from->values[id] &&
            !(settings->values[id] = lamna_pool_strdup(&settings->pool, from->values[id], err)))
            return false;
    return true;
}

bool lamna_settings_is(const lamna_settings *settings, lamna_setting_id id, const char *value) {
    return settings->values[id] && strcmp(settings->values[id], value) == 0;
}

double lamna_settings_number(const lamna_settings *settings, lamna_setting_id id,
                             double otherwise) {
    return settings->values[id] ? strtod(settings->values[id], NULL) : otherwise;
}

void lamna_settings_apply(const lamna_settings *settings, lamna_request *request) {
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++) {
        const lamna_setting *s = &lamna_setting_table[id];
        if (!s->place || !settings->values[id]) continue;
        void *field = (char *)request + s->place;
        if (s->type == LAMNA_AS_WHOLE)
            *(int *)field = (int)lamna_settings_number(settings, id, 0);
        else if (s->type == LAMNA_AS_NUMBER)
            *(double *)field = lamna_settings_number(settings, id, 0);
        else
            *(const char **)field = settings->values[id];
    }
    if (lamna_settings_is(settings, LAMNA_SET_NOISE, "gpu")) request->noise = LAMNA_NOISE_GPU;
}

bool lamna_settings_complete(lamna_settings *settings, const lamna_request *request,
                             lamna_error *err) {
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++) {
        const lamna_setting *s = &lamna_setting_table[id];
        const void *field = (const char *)request + s->place;
        if (!s->place || settings->values[id]) continue;
        if (s->type != LAMNA_AS_WHOLE && s->type != LAMNA_AS_NUMBER) continue;
        double number = s->type == LAMNA_AS_WHOLE ? *(const int *)field : *(const double *)field;
        // Where 0 is not what the model suggests, it means "nothing special".
        if ((number != 0 || id == LAMNA_SET_GUIDANCE) &&
            !lamna_settings_print(settings, id, err, "%.17g", number))
            return false;
    }
    return true;
}

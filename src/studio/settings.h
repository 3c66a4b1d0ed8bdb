// The settings of a picture, described once. Flags, JSON, a PNG's text and the CSV all come from
// one table, and every value passes through one check on its way in.
#pragma once

#include "base/buffer.h"

#include <lamna/generate.h>

enum { LAMNA_SETTINGS_VERSION = 1 }; // of the JSON, the PNG's text and the CSV

// In the order in which they are written.
typedef enum {
    LAMNA_SET_PROMPT,
    LAMNA_SET_NEGATIVE,
    LAMNA_SET_STEPS,
    LAMNA_SET_SCHEDULER,
    LAMNA_SET_GUIDANCE,
    LAMNA_SET_SEED,
    LAMNA_SET_WIDTH,
    LAMNA_SET_HEIGHT,
    LAMNA_SET_MODEL,
    LAMNA_SET_VAE,
    LAMNA_SET_LORAS,
    LAMNA_SET_LORA_FOLDER,
    LAMNA_SET_EMBEDDINGS,
    LAMNA_SET_EMA,
    LAMNA_SET_PREDICTION,
    LAMNA_SET_RESCALE,
    LAMNA_SET_CLIP_SKIP,
    LAMNA_SET_VARIATION_SEED,
    LAMNA_SET_VARIATION_STRENGTH,
    LAMNA_SET_NOISE,
    LAMNA_SET_INIT,
    LAMNA_SET_STRENGTH,
    LAMNA_SET_RESAMPLE,
    LAMNA_SET_MASK,
    LAMNA_SET_MASK_BLUR,
    LAMNA_SET_AREA,
    LAMNA_SET_MASK_PADDING,
    LAMNA_SET_OUTPAINT,
    LAMNA_SET_CONTROLS,
    LAMNA_SET_HIRES_SCALE,
    LAMNA_SET_HIRES_STEPS,
    LAMNA_SET_HIRES_STRENGTH,
    LAMNA_SET_HIRES_UPSCALER,
    LAMNA_SET_REFINER,
    LAMNA_SET_REFINER_START,
    LAMNA_SET_NOISE_LEVEL,
    LAMNA_SET_SCRIPT,
    LAMNA_SET_SCRIPT_OPTIONS,
    LAMNA_SET_BATCH_COUNT,
    LAMNA_SET_BATCH_SIZE,
    LAMNA_SET_BATCH_POSITION,
    LAMNA_SET_PRECISION,
    LAMNA_SET_DEVICE, // from here on they describe the machine, and no picture records them
    LAMNA_SET_TARGET,
    LAMNA_SET_MEMORY_LIMIT,
    LAMNA_SET_ONDEMAND,
    LAMNA_SETTING_COUNT
} lamna_setting_id;

typedef enum {
    LAMNA_AS_TEXT,   // kept exactly
    LAMNA_AS_NAME,   // one line; "None" is empty
    LAMNA_AS_NAMES,  // one a line
    LAMNA_AS_WHOLE,  // from `least` to `most`
    LAMNA_AS_NUMBER, // likewise
    LAMNA_AS_SEEDS,  // up to `most` of them, one a line: 64 bits each, or -1 for a random one
    LAMNA_AS_CHOICE, // one of those in `value_name`
    LAMNA_AS_SWITCH  // "true" or "false"
} lamna_setting_type;

typedef struct {
    const char *key;        // in JSON and CSV
    const char *flag;       // on the command line; or NULL
    const char *value_name; // "N"; of a choice, "cpu|gpu"
    const char *label;      // in AUTOMATIC1111's `parameters` text; or NULL
    lamna_setting_type type;
    double least, most;
    size_t place; // of its field in a lamna_request, where it is simply copied there; otherwise 0
    const char *help;
} lamna_setting;

extern const lamna_setting lamna_setting_table[LAMNA_SETTING_COUNT];

// Starts as {0}. Each value is UTF-8 in one standard spelling, or NULL where nothing was said: then
// the model's own default applies.
typedef struct {
    const char *values[LAMNA_SETTING_COUNT];
    LAMNA_LIST(const char *) notices; // about what a file asked for and did not get
    lamna_pool pool;
} lamna_settings;

void lamna_settings_release(lamna_settings *settings);

// Errors say what is wrong with the value, and leave naming the setting to the caller.
bool lamna_settings_set(lamna_settings *settings, lamna_setting_id id, const char *text,
                        lamna_error *err);
// The same, but a setting that holds a list grows.
bool lamna_settings_add(lamna_settings *settings, lamna_setting_id id, const char *text,
                        lamna_error *err);
LAMNA_PRINTF(4)
bool lamna_settings_print(lamna_settings *settings, lamna_setting_id id, lamna_error *err,
                          const char *format, ...);
bool lamna_settings_set_size(lamna_settings *settings, const char *text, lamna_error *err); // WxH
LAMNA_PRINTF(3)
bool lamna_settings_note(lamna_settings *settings, lamna_error *err, const char *format, ...);

// Copies every value that `from` has.
bool lamna_settings_merge(lamna_settings *settings, const lamna_settings *from, lamna_error *err);

static inline bool lamna_settings_has(const lamna_settings *settings, lamna_setting_id id) {
    return settings->values[id] && *settings->values[id];
}

bool lamna_settings_is(const lamna_settings *settings, lamna_setting_id id, const char *value);
double lamna_settings_number(const lamna_settings *settings, lamna_setting_id id, double otherwise);

// Moves `*rest` past the first line of a list, which is `*size` bytes long. NULL past the last.
const char *lamna_next_line(const char **rest, size_t *size);

// Writes the values over the request's, which then borrows the texts. Seeds and LoRAs are left.
void lamna_settings_apply(const lamna_settings *settings, lamna_request *request);
// Fills in, from the request, the numbers that were not said.
bool lamna_settings_complete(lamna_settings *settings, const lamna_request *request,
                             lamna_error *err);

#include "studio/names.h"

#include "studio/edits.h"
#include "studio/library.h"

#include <string.h>

static const struct {
    lamna_setting_id id;
    lamna_named kind;
} places[] = {
    {LAMNA_SET_MODEL, LAMNA_NAMES_MODEL},
    {LAMNA_SET_VAE, LAMNA_NAMES_VAE},
    {LAMNA_SET_LORAS, LAMNA_NAMES_LORA},
    {LAMNA_SET_INIT, LAMNA_NAMES_PICTURE},
    {LAMNA_SET_MASK, LAMNA_NAMES_PICTURE},
    {LAMNA_SET_CONTROLS, LAMNA_NAMES_CONTROLNET},
    {LAMNA_SET_HIRES_UPSCALER, LAMNA_NAMES_UPSCALER},
    {LAMNA_SET_REFINER, LAMNA_NAMES_MODEL},
    {LAMNA_SET_SCRIPT, LAMNA_NAMES_SCRIPT},
};

bool lamna_names_cover(lamna_setting_id id) {
    for (size_t i = 0; i < LAMNA_COUNT(places); i++)
        if (places[i].id == id) return true;
    return false;
}

// One line of a value: a name, for a ControlNet its picture, and then options.
typedef struct {
    const char *name, *picture;
    size_t named; // bytes before the options
} entry;

static bool read_entry(lamna_named kind, const char *line, size_t size, lamna_pool *pool,
                       entry *out, lamna_error *err) {
    lamna_lora lora = {line};
    lamna_control_entry control;
    if (kind == LAMNA_NAMES_CONTROLNET) {
        if (!lamna_control_entry_read(line, size, pool, &control, err)) return false;
        *out = (entry){control.control.model, control.image, control.named};
        return true;
    }
    if (kind == LAMNA_NAMES_LORA && !lamna_library_read_lora(line, size, pool, &lora, err))
        return false;
    *out = (entry){lora.path, NULL, strlen(lora.path)};
    return true;
}

bool lamna_names_rewrite(lamna_settings *settings, lamna_renamer *rename, void *context,
                         lamna_error *err) {
    for (size_t i = 0, size; i < LAMNA_COUNT(places); i++) {
        const lamna_setting_id id = places[i].id;
        const char *rest = settings->values[id], *line;
        if (lamna_settings_has(settings, id)) settings->values[id] = NULL;
        while ((line = lamna_next_line(&rest, &size))) {
            entry e;
            if (!read_entry(places[i].kind, line, size, &settings->pool, &e, err)) return false;
            char *name = rename(context, places[i].kind, e.name, err);
            char *picture =
                name && e.picture ? rename(context, LAMNA_NAMES_PICTURE, e.picture, err) : NULL;
            char *whole =
                name && (picture || !e.picture)
                    ? lamna_format(err, "%s%s%s%.*s", name, picture ? ":" : "",
                                   picture ? picture : "", (int)(size - e.named), line + e.named)
                    : NULL;
            const bool ok = whole && lamna_settings_add(settings, id, whole, err);
            lamna_free(whole);
            lamna_free(picture);
            lamna_free(name);
            if (!ok) return lamna_fail_within(err, "\"%s\"", lamna_setting_table[id].key);
        }
    }
    return true;
}

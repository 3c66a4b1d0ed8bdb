// Settings as files and pictures hold them. Reading writes over the values that are there.
#pragma once

#include "studio/settings.h"

// The keys of a PNG's two texts.
#define LAMNA_PARAMETERS_KEY "parameters"
#define LAMNA_SETTINGS_KEY "lamna"

// From a JSON file, a PNG, a text file with a picture's parameters, or the name of a preset.
bool lamna_settings_load(lamna_settings *settings, const char *name, lamna_error *err);
// The same from bytes.
bool lamna_settings_read(lamna_settings *settings, const void *data, size_t size, lamna_error *err);

const char *lamna_preset_at(size_t index); // its name; NULL past the last
bool lamna_preset_load(lamna_settings *settings, const char *name, lamna_error *err);

// Lamna's own JSON, or that of any release of SHARK Studio.
bool lamna_settings_read_json(lamna_settings *settings, const char *text, lamna_error *err);
void lamna_settings_write_json(const lamna_settings *settings, lamna_buffer *out);
void lamna_write_json_string(lamna_buffer *out, const char *text, size_t size);

// The text that AUTOMATIC1111 and SHARK Studio put in a picture.
bool lamna_settings_read_parameters(lamna_settings *settings, const char *text, lamna_error *err);
void lamna_settings_write_parameters(const lamna_settings *settings, lamna_buffer *out);

// A spreadsheet takes no cell for a formula, and rounds no seed.
void lamna_settings_write_csv_header(lamna_buffer *out);
void lamna_settings_write_csv_row(const lamna_settings *settings, const char *file,
                                  lamna_buffer *out);

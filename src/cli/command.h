// A subcommand: a file that defines one of these, and a row in main.c.
#pragma once

#include "studio/settings.h"

#include <jansson.h>
#include <lamna/hub.h>

typedef struct {
    const char *flag;       // "--output"
    const char *value_name; // NULL for a switch
    const char *help;
    const char *short_flag; // "-o"; or NULL
} lamna_option;

#define LAMNA_JSON_OPTION                                                                          \
    { "--json", NULL, "print the result as one JSON value" }

enum { LAMNA_MOST_OPTIONS = 24 };

typedef struct lamna_command lamna_command;

typedef struct {
    const lamna_command *command;
    // Of the command's options, in the order given; "" for a switch that is on.
    LAMNA_LIST(const char *) values[LAMNA_MOST_OPTIONS];
    LAMNA_LIST(const char *) operands;
    lamna_settings settings;
    bool wants_help;
} lamna_arguments;

struct lamna_command {
    const char *name;
    const char *operands; // as the usage line shows them
    const char *summary;
    size_t least, most;                       // operands
    uint64_t settings;                        // 1 << id for each setting whose flag it takes
    lamna_option options[LAMNA_MOST_OPTIONS]; // its other flags
    // The error decides the exit status: 2 for LAMNA_INVALID, 130 for LAMNA_CANCELLED, otherwise 1.
    bool (*run)(const lamna_arguments *arguments, lamna_error *err);
};

extern const lamna_command lamna_generate_command, lamna_chat_command, lamna_upscale_command,
    lamna_serve_command, lamna_worker_command, lamna_devices_command, lamna_pull_command,
    lamna_convert_command, lamna_inspect_command, lamna_bench_command, lamna_tune_command,
    lamna_help_command, lamna_version_command, lamna_complete_command;

const lamna_command *lamna_command_at(size_t index); // NULL past the last
const lamna_command *lamna_command_find(const char *name, lamna_error *err);

// arguments.c
bool lamna_arguments_parse(const lamna_command *command, char **words, lamna_arguments *out,
                           lamna_error *err);
void lamna_arguments_release(lamna_arguments *arguments);
const char *lamna_argument(const lamna_arguments *arguments, const char *flag); // NULL if not given
// Leaves `*out` as it is where the flag is not given.
bool lamna_argument_number(const lamna_arguments *arguments, const char *flag, int least, int most,
                           int *out, lamna_error *err);
// Every value of a flag that may be repeated.
const char *const *lamna_argument_list(const lamna_arguments *arguments, const char *flag,
                                       size_t *count);
// How many letters must change to turn one word into the other; large for long words.
size_t lamna_word_distance(const char *a, const char *b);

// help.c
// A command's own options, and then its settings' flags. Past the last, `flag` is NULL.
lamna_option lamna_option_at(const lamna_command *command, size_t index);
bool lamna_option_is(lamna_option option, const char *flag); // by either of its spellings

typedef struct {
    char text[96]; // "-o, --output FILE"
} lamna_spelling;

lamna_spelling lamna_option_spell(lamna_option option);

typedef struct {
    const char *name, *summary;
    void (*print)(void);
} lamna_topic;

const lamna_topic *lamna_topic_at(size_t index);      // NULL past the last
void lamna_print_usage(const lamna_command *command); // of the whole program, for NULL

// manual.c
void lamna_print_manual(void);

// pull.c: options that show a download on the console.
lamna_hub_options lamna_console_hub_options(void);

// session.c: for commands that run a model.
#define LAMNA_SESSION_SETTINGS                                                                     \
    (1ULL << LAMNA_SET_DEVICE | 1ULL << LAMNA_SET_PRECISION | 1ULL << LAMNA_SET_MEMORY_LIMIT |     \
     1ULL << LAMNA_SET_ONDEMAND | 1ULL << LAMNA_SET_TARGET)
#define LAMNA_COMPILER_OPTIONS                                                                     \
    {"--dump", "FOLDER", "write each graph after every pass, and each kernel's source"}, {         \
        "--skip-passes", "LIST", "compiler passes to leave out, such as fuse,stage"                \
    }
#define LAMNA_SESSION_OPTIONS                                                                      \
    LAMNA_COMPILER_OPTIONS, {                                                                      \
        "--profile", NULL, "list the dispatches by time"                                           \
    }

bool lamna_open_session(const lamna_arguments *arguments, const lamna_settings *settings,
                        lamna_session **out, lamna_error *err);
// What that opens a session with. Notices go to the console.
bool lamna_read_session_options(const lamna_arguments *arguments, const lamna_settings *settings,
                                lamna_session_options *out, lamna_error *err);

// Prints the value on standard output, and frees it.
bool lamna_print_json(json_t *value, lamna_error *err);

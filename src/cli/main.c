// The lamna program: results on standard output, all else on standard error.
#include "cli/command.h"

#include "base/terminal.h"
#include "cli/console.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { DONE = 0, FAILED = 1, WRONG_USAGE = 2, SIGNALLED = 128 };

static const lamna_command *const commands[] = {
    &lamna_generate_command, &lamna_chat_command,     &lamna_upscale_command,
    &lamna_serve_command,    &lamna_worker_command,   &lamna_devices_command,
    &lamna_pull_command,     &lamna_convert_command,  &lamna_inspect_command,
    &lamna_bench_command,    &lamna_tune_command,     &lamna_help_command,
    &lamna_version_command,  &lamna_complete_command,
};

const lamna_command *lamna_command_at(size_t index) {
    return index < LAMNA_COUNT(commands) ? commands[index] : NULL;
}

const lamna_command *lamna_command_find(const char *name, lamna_error *err) {
    const lamna_command *nearest = commands[0];
    if (strcmp(name, "-h") == 0 || strcmp(name, "--help") == 0) return &lamna_help_command;
    if (strcmp(name, "--version") == 0) return &lamna_version_command;
    for (size_t i = 0; i < LAMNA_COUNT(commands); i++)
        if (lamna_word_distance(name, commands[i]->name) < lamna_word_distance(name, nearest->name))
            nearest = commands[i];

    size_t distance = lamna_word_distance(name, nearest->name);
    if (distance == 0) return nearest;
    if (strcmp(name, "fetch-nvidia") == 0) // the launcher's
        lamna_error_set(err, LAMNA_INVALID, "outside a checkout, run lamna-fetch-nvidia");
    else if (distance <= 2)
        lamna_error_set(err, LAMNA_INVALID, "there is no command \"%s\"; did you mean %s?", name,
                        nearest->name);
    else
        lamna_error_set(err, LAMNA_INVALID, "there is no command \"%s\"; `lamna help` lists them",
                        name);
    return NULL;
}

bool lamna_print_json(json_t *value, lamna_error *err) {
    lamna_console_clear();
    bool ok = value && json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) == 0 &&
              putchar('\n') != EOF;
    json_decref(value);
    return ok || lamna_fail_system(err, value ? errno : ENOMEM, "printing the result");
}

static bool run(char **words, lamna_error *err) {
    const lamna_command *command = lamna_command_find(words[0], err);
    lamna_arguments arguments = {0};
    bool ok = command && lamna_arguments_parse(command, words + 1, &arguments, err);
    if (ok && arguments.wants_help)
        lamna_print_usage(command);
    else if (ok)
        ok = command->run(&arguments, err);
    lamna_arguments_release(&arguments);
    lamna_console_clear();
    return ok && ((fflush(stdout) == 0 && !ferror(stdout)) ||
                  lamna_fail_system(err, errno, "printing the result"));
}

int main(int argc, char **argv) {
    if (argc < 2) {
        lamna_console_say("lamna: name a command, as in `lamna generate \"a sailboat\"`; "
                          "`lamna help` lists them");
        return WRONG_USAGE;
    }
    lamna_catch_signals();
    lamna_error err = {0};
    if (run(argv + 1, &err)) return DONE;

    if (lamna_interruption()) {
        lamna_console_say("lamna: interrupted");
        return SIGNALLED + lamna_interruption();
    }
    lamna_console_say("lamna: %s", err.message);
    if (err.code == LAMNA_NOT_RUN) return DONE;
    return err.code == LAMNA_INVALID ? WRONG_USAGE : FAILED;
}

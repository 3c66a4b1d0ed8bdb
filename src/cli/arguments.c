// Flags and operands, in any order: "--flag VALUE", "--flag=VALUE", and "--" to end the flags.
#include "cli/command.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_FLAG = 40 };

size_t lamna_word_distance(const char *a, const char *b) {
    size_t size = strlen(b), row[LONGEST_FLAG + 1];
    if (size > LONGEST_FLAG || strlen(a) > LONGEST_FLAG) return LONGEST_FLAG;
    for (size_t j = 0; j <= size; j++) row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            size_t changed = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = LAMNA_MIN(changed, LAMNA_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[size];
}

// A command's flags are numbered: first the settings, then its own options.
enum { FLAG_COUNT = LAMNA_SETTING_COUNT + LAMNA_MOST_OPTIONS };

static lamna_option option_at(const lamna_command *command, int number) {
    if (number >= LAMNA_SETTING_COUNT) return command->options[number - LAMNA_SETTING_COUNT];
    const lamna_setting *s = &lamna_setting_table[number];
    return (lamna_option){command->settings >> number & 1 ? s->flag : NULL, s->value_name};
}

static int find_flag(const lamna_command *command, const char *flag, lamna_error *err) {
    const char *nearest = NULL;
    size_t least = 3;
    for (int number = 0; number < FLAG_COUNT; number++) {
        lamna_option option = option_at(command, number);
        if (!option.flag) continue;
        if (lamna_option_is(option, flag)) return number;
        size_t distance = lamna_word_distance(flag, option.flag);
        if (lamna_after(flag, option.flag) || (strlen(flag) > 3 && lamna_after(option.flag, flag)))
            distance = LAMNA_MIN(distance, 2);
        if (distance < least) nearest = option.flag, least = distance;
    }
    if (nearest)
        lamna_error_set(err, LAMNA_INVALID, "%s has no flag %s; did you mean %s?", command->name,
                        flag, nearest);
    else
        lamna_error_set(err, LAMNA_INVALID,
                        "%s has no flag %s; `lamna help %s` lists them, and text that starts with "
                        "a dash goes after --",
                        command->name, flag, command->name);
    return -1;
}

// Takes one flag from `*words`, with its value.
static bool read_flag(lamna_arguments *arguments, char ***words, lamna_error *err) {
    char flag[LONGEST_FLAG + 1];
    const char *word = *(*words)++, *equals = strchr(word, '=');
    snprintf(flag, sizeof flag, "%.*s", (int)strcspn(word, "="), word);
    int number = find_flag(arguments->command, flag, err);
    if (number < 0) return false;

    lamna_option option = option_at(arguments->command, number);
    bool is_setting = number < LAMNA_SETTING_COUNT;
    const char *value = equals ? equals + 1 : NULL;
    if (option.value_name && !value) {
        // A forgotten value must not swallow the next flag.
        if (!**words ||
            (lamna_after(**words, "--") && find_flag(arguments->command, **words, NULL) >= 0))
            return lamna_fail(err, LAMNA_INVALID, "%s needs a value: %s", flag, option.value_name);
        value = *(*words)++;
    }
    if (is_setting)
        return lamna_settings_add(&arguments->settings, number, value ? value : "true", err) ||
               lamna_fail_within(err, "%s", flag);
    if (value && !option.value_name)
        return lamna_fail(err, LAMNA_INVALID, "%s takes no value", flag);
    return LAMNA_PUSH(arguments->values[number - LAMNA_SETTING_COUNT], err, value ? value : "");
}

bool lamna_arguments_parse(const lamna_command *command, char **words, lamna_arguments *out,
                           lamna_error *err) {
    *out = (lamna_arguments){command};
    for (bool flags = true; *words;) {
        if (flags && (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)) {
            out->wants_help = true;
            return true;
        }
        if (flags && strcmp(*words, "--") == 0) {
            flags = false;
            words++;
        } else if (flags && (*words)[0] == '-' && (*words)[1]) {
            if (!read_flag(out, &words, err)) return false;
        } else if (!LAMNA_PUSH(out->operands, err, *words++)) {
            return false;
        }
    }
    if (out->operands.count < command->least)
        return lamna_fail(err, LAMNA_INVALID, "usage: lamna %s %s", command->name,
                          command->operands);
    if (out->operands.count > command->most)
        return lamna_fail(err, LAMNA_INVALID, "%s did not expect \"%s\"%s", command->name,
                          out->operands.items[command->most],
                          command->most ? "; put text with spaces in quotes" : "");
    return true;
}

void lamna_arguments_release(lamna_arguments *arguments) {
    for (size_t i = 0; i < LAMNA_MOST_OPTIONS; i++) lamna_free(arguments->values[i].items);
    lamna_free(arguments->operands.items);
    lamna_settings_release(&arguments->settings);
}

const char *const *lamna_argument_list(const lamna_arguments *arguments, const char *flag,
                                       size_t *count) {
    int option = find_flag(arguments->command, flag, NULL) - LAMNA_SETTING_COUNT;
    *count = option < 0 ? 0 : arguments->values[option].count;
    return *count ? arguments->values[option].items : NULL;
}

const char *lamna_argument(const lamna_arguments *arguments, const char *flag) {
    size_t count;
    const char *const *values = lamna_argument_list(arguments, flag, &count);
    return values ? values[count - 1] : NULL;
}

bool lamna_argument_number(const lamna_arguments *arguments, const char *flag, int least, int most,
                           int *out, lamna_error *err) {
    const char *text = lamna_argument(arguments, flag);
    if (!text) return true;
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        return lamna_fail(err, LAMNA_INVALID, "%s: \"%s\" is not a whole number from %d to %d",
                          flag, text, least, most);
    *out = (int)number;
    return true;
}

// What may stand in a command line's last word, for the shells' scripts in packaging/.
#include "cli/command.h"

#include "studio/formats.h"

#include <ctype.h>
#include <lamna/bench.h>
#include <lamna/chat.h>
#include <lamna/scheduler.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    char typed[128]; // without the shell's quoting
    size_t count;
} offers;

static void offer(offers *o, const char *word, const char *help) {
    if (strncmp(word, o->typed, strlen(o->typed)) != 0) return;
    printf("%s%s%s\n", word, help ? "\t" : "", help ? help : "");
    o->count++;
}

static void offer_device(void *context, const lamna_device_info *device) {
    if (device->present) offer(context, device->uri, device->text);
}

// The choices that a value's name spells out, as in "cpu|gpu". Capitals stand for something else.
static void offer_choices(offers *o, const char *list) {
    for (char word[32]; *list; list += *list == '|') {
        const size_t size = strcspn(list, "|");
        snprintf(word, sizeof word, "%.*s", (int)size, list);
        if (islower((unsigned char)*word)) offer(o, word, NULL);
        list += size;
    }
}

static void offer_values(offers *o, lamna_option option) {
    if (strcmp(option.flag, "--device") == 0)
        lamna_devices(offer_device, o);
    else if (strcmp(option.flag, "--scheduler") == 0)
        for (size_t i = 0; lamna_scheduler_at(i); i++) offer(o, lamna_scheduler_at(i)->name, NULL);
    else if (strcmp(option.flag, "--chat-template") == 0)
        for (size_t i = 0; lamna_chat_template_at(i); i++)
            offer(o, lamna_chat_template_at(i), NULL);
    else if (strcmp(option.flag, "--settings") == 0 && *o->typed) // otherwise, files
        for (size_t i = 0; lamna_preset_at(i); i++) offer(o, lamna_preset_at(i), NULL);
    else
        offer_choices(o, option.value_name);
}

static void offer_commands(offers *o) {
    const lamna_command *command;
    for (size_t i = 0; (command = lamna_command_at(i)); i++)
        offer(o, command->name, command->summary);
}

static void offer_operands(offers *o, const lamna_command *command) {
    const lamna_bench_case *c;
    const lamna_topic *topic;
    if (command == &lamna_bench_command)
        for (size_t i = 0; (c = lamna_bench_case_at(i)); i++) offer(o, c->name, c->description);
    if (command != &lamna_help_command) return;
    offer_commands(o);
    for (size_t i = 0; (topic = lamna_topic_at(i)); i++) offer(o, topic->name, topic->summary);
}

static void offer_arguments(offers *o, const lamna_command *command, const char *before) {
    lamna_option option;
    for (size_t i = 0; (option = lamna_option_at(command, i)).flag; i++)
        if (option.value_name && lamna_option_is(option, before)) {
            offer_values(o, option);
            return;
        }
    if (*o->typed != '-') {
        offer_operands(o, command);
        return;
    }
    for (size_t i = 0; (option = lamna_option_at(command, i)).flag; i++)
        offer(o, option.flag, option.help);
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    const char *const *words = arguments->operands.items;
    const size_t count = arguments->operands.count;
    offers o = {0};
    size_t size = 0;
    for (const char *c = words[count - 1]; *c && size + 1 < sizeof o.typed; c++)
        if (!strchr("\\\"'", *c)) o.typed[size++] = *c;

    const lamna_command *command = lamna_command_find(words[0], NULL);
    if (count == 1)
        offer_commands(&o);
    else if (command)
        offer_arguments(&o, command, words[count - 2]);
    return o.count || lamna_fail(err, LAMNA_NOT_FOUND, "only a file's name can stand there");
}

const lamna_command lamna_complete_command = {
    "complete", "-- WORD...",     "list what the last word may become; shells ask this",
    .least = 1, .most = SIZE_MAX, .run = run,
};

#include "cli/command.h"

#include "studio/formats.h"

#include <lamna/bench.h>
#include <lamna/chat.h>
#include <lamna/scheduler.h>
#include <stdio.h>
#include <string.h>

enum { COLUMN = 30 };

lamna_option lamna_option_at(const lamna_command *command, size_t index) {
    for (size_t i = 0; i < LAMNA_MOST_OPTIONS && command->options[i].flag; i++)
        if (index-- == 0) return command->options[i];
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++) {
        const lamna_setting *s = &lamna_setting_table[id];
        if (s->flag && command->settings >> id & 1 && index-- == 0)
            return (lamna_option){s->flag, s->value_name, s->help};
    }
    return (lamna_option){0};
}

bool lamna_option_is(lamna_option option, const char *flag) {
    return strcmp(flag, option.flag) == 0 ||
           (option.short_flag && strcmp(flag, option.short_flag) == 0);
}

lamna_spelling lamna_option_spell(lamna_option option) {
    lamna_spelling out;
    snprintf(out.text, sizeof out.text, "%s%s%s %s", option.short_flag ? option.short_flag : "",
             option.short_flag ? ", " : "", option.flag,
             option.value_name ? option.value_name : "");
    return out;
}

static void print_schedulers(void) {
    const lamna_scheduler_info *scheduler;
    for (size_t i = 0; (scheduler = lamna_scheduler_at(i)); i++) {
        printf("%-20s", scheduler->name);
        for (const char *const *alias = scheduler->aliases; *alias; alias++) printf(" %s", *alias);
        putchar('\n');
    }
    puts("\nA name may go on with Uniform, Karras or Exponential; with Linspace, Leading or\n"
         "Trailing; and with ZSNR. Case and spaces do not count.");
}

static void print_presets(void) {
    for (size_t i = 0; lamna_preset_at(i); i++) puts(lamna_preset_at(i));
}

static void print_templates(void) {
    for (size_t i = 0; lamna_chat_template_at(i); i++) puts(lamna_chat_template_at(i));
}

static void print_cases(void) {
    const lamna_bench_case *c;
    for (size_t i = 0; (c = lamna_bench_case_at(i)); i++)
        printf("%-14s %s\n", c->name, c->description);
}

static const lamna_topic topics[] = {
    {"schedulers", "the names that --scheduler takes", print_schedulers},
    {"presets", "the names that --settings takes", print_presets},
    {"templates", "the names that --chat-template takes", print_templates},
    {"cases", "what bench can time", print_cases},
    {"man", "the manual page, as roff", lamna_print_manual},
};

const lamna_topic *lamna_topic_at(size_t index) {
    return index < LAMNA_COUNT(topics) ? &topics[index] : NULL;
}

static void print_overview(void) {
    puts("Lamna draws pictures with Stable Diffusion, and chats with Llama and its kin.\n\n"
         "  lamna generate \"a sailboat\"\n  lamna chat\n\nCommands:");
    const lamna_command *command;
    for (size_t i = 0; (command = lamna_command_at(i)); i++)
        printf("  %-12s %s\n", command->name, command->summary);
    puts("\n`lamna help COMMAND` lists a command's flags. Other topics:");
    for (size_t i = 0; i < LAMNA_COUNT(topics); i++)
        printf("  %-12s %s\n", topics[i].name, topics[i].summary);
}

void lamna_print_usage(const lamna_command *command) {
    if (!command) {
        print_overview();
        return;
    }
    lamna_option option = lamna_option_at(command, 0);
    printf("lamna %s%s%s%s\n  %s\n%s", command->name, *command->operands ? " " : "",
           command->operands, option.flag ? " [FLAG]..." : "", command->summary,
           option.flag ? "\n" : "");
    for (size_t i = 0; (option = lamna_option_at(command, i)).flag; i++)
        printf("  %-*s %s\n", COLUMN, lamna_option_spell(option).text, option.help);
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    const char *name = arguments->operands.count ? arguments->operands.items[0] : NULL;
    for (size_t i = 0; name && i < LAMNA_COUNT(topics); i++) {
        if (strcmp(name, topics[i].name) != 0) continue;
        topics[i].print();
        return true;
    }
    const lamna_command *command = name ? lamna_command_find(name, err) : NULL;
    if (name && !command) return false;
    lamna_print_usage(command);
    return true;
}

const lamna_command lamna_help_command = {
    "help", "[COMMAND|TOPIC]", "list the commands, or describe one", .most = 1, .run = run,
};

// The manual page, in roff, from the tables of commands and settings.
#include "cli/command.h"

#include <stdio.h>
#include <string.h>

static const char *const variables[][2] = {
    {"LAMNA_CACHE", "compiled kernels and NVIDIA's libraries; the default is ~/.cache/lamna"},
    {"LAMNA_MODELS", "where to look for files that are given by name alone"},
    {"HF_TOKEN, HF_HOME, HF_ENDPOINT, HF_HUB_OFFLINE", "as for Hugging Face's own tools"},
};

static const char *const statuses[][2] = {
    {"0", "done"}, {"1", "failed"}, {"2", "wrong usage"}, {"130", "stopped by Ctrl-C"}};

// Keeps roff from reading anything into the text.
static void print_line(const char *request, const char *text) {
    printf("%s\\&", request);
    for (; *text; text++) {
        if (strchr("-\\\"'`~", *text))
            printf("\\N'%d'", *text);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *meaning) {
    print_line(".TP\n.B ", term);
    print_line("", meaning);
}

static void print_command(const lamna_command *command) {
    char usage[128];
    snprintf(usage, sizeof usage, "lamna %s %s", command->name, command->operands);
    print_line(".SS ", usage);
    print_line("", command->summary);
    lamna_option option;
    for (size_t i = 0; (option = lamna_option_at(command, i)).flag; i++)
        print_entry(lamna_option_spell(option).text, option.help);
}

void lamna_print_manual(void) {
    printf(".TH LAMNA 1 \"\" \"Lamna %s\"\n.nh\n.ad l\n", lamna_version());
    puts(".SH NAME\nlamna \\- draw pictures with Stable Diffusion, and chat with language models\n"
         ".SH SYNOPSIS\n.B lamna\n.I COMMAND\n[\\fIOPERAND\\fR]... [\\fIFLAG\\fR]...\n"
         ".SH DESCRIPTION\n"
         "Results go to standard output, and notices and progress to standard error.\n"
         "Flags and operands come in any order.\n"
         ".SH COMMANDS");
    for (size_t i = 0; lamna_command_at(i); i++) print_command(lamna_command_at(i));
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < LAMNA_COUNT(variables); i++)
        print_entry(variables[i][0], variables[i][1]);
    puts(".SH EXIT STATUS");
    for (size_t i = 0; i < LAMNA_COUNT(statuses); i++) print_entry(statuses[i][0], statuses[i][1]);
    puts(".SH SEE ALSO\nThe whole manual is installed in\n.IR share/doc/lamna .");
}

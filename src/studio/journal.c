#include "studio/journal.h"

#include "base/ledger.h"
#include "base/text.h"
#include "studio/formats.h"

#include <stdlib.h>

#define CLAIMS ".saved"
#define CLAIMS_HEADER "version 1\n"

enum { MOST_CLAIMS_BYTES = 1 << 24 };

// A job's file takes the next ending each time the job starts.
static const char *const endings[] = {".json", ".started.json", ".restarted.json"};

static char *path_of(const lamna_journal *journal, const char *id, const char *ending,
                     lamna_error *err) {
    return lamna_format(err, "%s/%s%s", journal->folder, id, ending);
}

bool lamna_journal_open(lamna_journal *journal, const char *output, lamna_error *err) {
    lamna_error cause = {0};
    char *lock = lamna_format(&cause, "%s/.queue/lock", output);
    if (lock && (journal->folder = lamna_format(&cause, "%s/.queue", output)) &&
        lamna_folder_create(journal->folder, &cause))
        lamna_file_lock(lock, &journal->lock, &cause);
    lamna_free(lock);
    if (cause.code != LAMNA_BUSY) return lamna_error_pass(err, &cause);
    return lamna_fail(err, LAMNA_BUSY,
                      "another server saves in %s; stop it, or choose another --output", output);
}

void lamna_journal_close(lamna_journal *journal) {
    lamna_free(journal->folder);
    lamna_handle_close(&journal->lock);
}

bool lamna_journal_add(const lamna_journal *journal, const char *id, const lamna_settings *settings,
                       lamna_error *err) {
    lamna_buffer json = {0};
    lamna_settings_write_json(settings, &json);
    char *path = path_of(journal, id, endings[0], err);
    bool ok = path && lamna_buffer_check(&json, err) &&
              lamna_file_write(path, json.data, json.size, LAMNA_KEEP, err);
    lamna_free(path);
    lamna_buffer_release(&json);
    return ok;
}

void lamna_journal_start(const lamna_journal *journal, const char *id) {
    for (size_t starts = LAMNA_COUNT(endings) - 1; starts > 0; starts--) {
        char *from = path_of(journal, id, endings[starts - 1], NULL);
        char *to = path_of(journal, id, endings[starts], NULL);
        if (from && to) lamna_file_move(from, to, NULL);
        lamna_free(from);
        lamna_free(to);
    }
}

bool lamna_journal_claim(const lamna_journal *journal, const char *id, size_t number,
                         const char *file, lamna_error *err) {
    char *path = path_of(journal, id, CLAIMS, err);
    char *line = path ? lamna_format(err, "%zu %s\n", number, file) : NULL;
    bool ok = line && lamna_ledger_append(path, CLAIMS_HEADER, line, err);
    lamna_free(line);
    lamna_free(path);
    return ok;
}

// The claims go last, since a job without them would save its pictures again.
void lamna_journal_remove(const lamna_journal *journal, const char *id) {
    for (size_t i = 0; i <= LAMNA_COUNT(endings); i++) {
        char *path = path_of(journal, id, i < LAMNA_COUNT(endings) ? endings[i] : CLAIMS, NULL);
        if (path) lamna_file_remove(path);
        lamna_free(path);
    }
}

typedef struct {
    const lamna_journal *journal;
    bool (*visit)(void *context, const char *id, lamna_settings *settings, const lamna_error *fault,
                  lamna_error *err);
    void *context;
} listing;

static bool read_job(void *context, const char *name, lamna_error *err) {
    const listing *l = context;
    if (strspn(name, "0123456789abcdef") != LAMNA_ID_SIZE || !lamna_ends_with(name, endings[0]))
        return true;
    char id[LAMNA_ID_SIZE + 1] = "", *path = path_of(l->journal, name, "", err);
    if (!path) return false;
    memcpy(id, name, LAMNA_ID_SIZE);

    lamna_settings settings = {0};
    lamna_error fault = {0};
    if (lamna_settings_load(&settings, path, &fault) &&
        lamna_ends_with(name, endings[LAMNA_COUNT(endings) - 1]))
        lamna_error_set(&fault, LAMNA_INTERNAL,
                        "the server stopped twice during this job; submit it again");
    const bool ok = l->visit(l->context, id, &settings, &fault, err);
    lamna_settings_release(&settings);
    lamna_free(path);
    return ok;
}

bool lamna_journal_list(const lamna_journal *journal,
                        bool (*visit)(void *context, const char *id, lamna_settings *settings,
                                      const lamna_error *fault, lamna_error *err),
                        void *context, lamna_error *err) {
    return lamna_folder_list(journal->folder, read_job, &(listing){journal, visit, context}, err);
}

void lamna_journal_list_claims(const lamna_journal *journal, const char *id,
                               void (*visit)(void *context, size_t number, const char *file),
                               void *context) {
    lamna_buffer text = {0};
    char *path = path_of(journal, id, CLAIMS, NULL);
    char *line = path && lamna_file_read(path, MOST_CLAIMS_BYTES, &text, NULL)
                     ? (char *)lamna_after(text.data, CLAIMS_HEADER)
                     : NULL;
    for (char *end, *file; line && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        const size_t number = strtoull(line, &file, 10);
        if (*file == ' ') visit(context, number, file + 1);
    }
    lamna_free(path);
    lamna_buffer_release(&text);
}

// The jobs that have not ended, on the disk, for the next start to take up. In OUTPUT/.queue/, a
// job has ID.json with its settings, and ID.saved with a line "NUMBER FILE" for each picture.
#pragma once

#include "base/share.h"
#include "studio/settings.h"

enum { LAMNA_ID_SIZE = 24 };

// Starts as {0}.
typedef struct {
    char *folder;
    lamna_handle lock;
} lamna_journal;

// Fails where another process has it. Close it whether or not this succeeds.
bool lamna_journal_open(lamna_journal *journal, const char *output, lamna_error *err);
void lamna_journal_close(lamna_journal *journal);

bool lamna_journal_add(const lamna_journal *journal, const char *id, const lamna_settings *settings,
                       lamna_error *err);
// Counts a start, so that a job which kills the process is not run for ever.
void lamna_journal_start(const lamna_journal *journal, const char *id);
// Before the picture is written: if the file is there after a crash, the picture was saved.
bool lamna_journal_claim(const lamna_journal *journal, const char *id, size_t number,
                         const char *file, lamna_error *err);
void lamna_journal_remove(const lamna_journal *journal, const char *id);

// Visits the jobs, oldest first. `fault` says why one cannot run, or has LAMNA_OK. A visit may take
// the settings, and leave {0}.
bool lamna_journal_list(const lamna_journal *journal,
                        bool (*visit)(void *context, const char *id, lamna_settings *settings,
                                      const lamna_error *fault, lamna_error *err),
                        void *context, lamna_error *err);
// Visits a job's claims in order.
void lamna_journal_list_claims(const lamna_journal *journal, const char *id,
                               void (*visit)(void *context, size_t number, const char *file),
                               void *context);

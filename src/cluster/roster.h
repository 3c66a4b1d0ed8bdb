// The workers that a server has heard from lately.
//
// Every few seconds each says its "id", "name", "device" and "precision", whether it is "busy" or
// "leaving", its "models" that are open, and the identities that it "lacks" for jobs that wait.
#pragma once

#include "base/thread.h"
#include "cluster/link.h"

enum { LAMNA_GREETING_SECONDS = 2 };

// Two machines keep a model in different places, so its title alone is compared. NULL and "" mean
// all.
bool lamna_names_model(const char *name, const char *path);

// Any thread may use it.
typedef struct {
    lamna_lock lock;
    json_t *workers; // {ID: its last greeting, with "heard"}
} lamna_roster;

void lamna_roster_init(lamna_roster *roster);
void lamna_roster_release(lamna_roster *roster);

// Returns whether the worker is new.
bool lamna_roster_hear(lamna_roster *roster, const json_t *greeting);

json_t *lamna_roster_list(lamna_roster *roster); // the greetings, as a new array
size_t lamna_roster_size(lamna_roster *roster);
size_t lamna_roster_count_models(lamna_roster *roster, const char *name); // open; NULL for all
bool lamna_roster_has(lamna_roster *roster, const char *name);
// Whether there are workers, and every one has said that it lacks those weights.
bool lamna_roster_lacks(lamna_roster *roster, const json_t *identity);

#include "cluster/roster.h"

#include "base/system.h"
#include "studio/library.h"

#include <string.h>

enum { MISSED_GREETINGS = 3 };

bool lamna_names_model(const char *name, const char *path) {
    if (!name || !*name) return true;
    size_t size, other;
    const char *title = lamna_library_title(name, &size), *own = lamna_library_title(path, &other);
    return size == other && memcmp(title, own, size) == 0;
}

void lamna_roster_init(lamna_roster *roster) {
    lamna_lock_init(&roster->lock);
    roster->workers = json_object();
}

void lamna_roster_release(lamna_roster *roster) {
    json_decref(roster->workers);
    lamna_lock_destroy(&roster->lock);
}

// Takes the lock, and forgets those who have fallen silent.
static void enter(lamna_roster *roster) {
    const char *id;
    const json_t *worker;
    void *next;
    lamna_lock_enter(&roster->lock);
    const double since = lamna_seconds() - MISSED_GREETINGS * LAMNA_GREETING_SECONDS;
    json_object_foreach_safe(roster->workers, next, id, worker) {
        if (lamna_key_number(worker, "heard") < since) json_object_del(roster->workers, id);
    }
}

bool lamna_roster_hear(lamna_roster *roster, const json_t *greeting) {
    const char *id = lamna_key_text(greeting, "id");
    json_t *worker = json_deep_copy(greeting);
    json_object_set_new(worker, "heard", json_real(lamna_seconds()));
    const bool leaves = json_is_true(json_object_get(worker, "leaving"));
    enter(roster);
    const bool is_new = !leaves && !json_object_get(roster->workers, id);
    json_object_set_new(roster->workers, id, worker);
    if (leaves) json_object_del(roster->workers, id);
    lamna_lock_leave(&roster->lock);
    return is_new;
}

json_t *lamna_roster_list(lamna_roster *roster) {
    json_t *list = json_array();
    const char *id;
    const json_t *worker;
    enter(roster);
    json_object_foreach(roster->workers, id, worker) {
        json_array_append_new(list, json_deep_copy(worker));
    }
    lamna_lock_leave(&roster->lock);
    return list;
}

size_t lamna_roster_size(lamna_roster *roster) {
    enter(roster);
    const size_t size = json_object_size(roster->workers);
    lamna_lock_leave(&roster->lock);
    return size;
}

size_t lamna_roster_count_models(lamna_roster *roster, const char *name) {
    size_t count = 0;
    const char *id;
    const json_t *worker;
    enter(roster);
    json_object_foreach(roster->workers, id, worker) {
        const json_t *models = json_object_get(worker, "models");
        for (size_t i = 0; i < json_array_size(models); i++)
            count += lamna_names_model(name, lamna_key_text(json_array_get(models, i), "path"));
    }
    lamna_lock_leave(&roster->lock);
    return count;
}

bool lamna_roster_has(lamna_roster *roster, const char *name) {
    bool found = false;
    const char *id;
    const json_t *worker;
    enter(roster);
    json_object_foreach(roster->workers, id, worker) {
        found |= strcmp(lamna_key_text(worker, "name"), name) == 0;
    }
    lamna_lock_leave(&roster->lock);
    return found;
}

bool lamna_roster_lacks(lamna_roster *roster, const json_t *identity) {
    const char *id;
    const json_t *worker;
    enter(roster);
    bool lacks = json_object_size(roster->workers) > 0;
    json_object_foreach(roster->workers, id, worker) {
        lacks &=
            json_object_get(json_object_get(worker, "lacks"), json_string_value(identity)) != NULL;
    }
    lamna_lock_leave(&roster->lock);
    return lacks;
}

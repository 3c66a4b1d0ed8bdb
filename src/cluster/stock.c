#include "cluster/stock.h"

#include "base/system.h"
#include "studio/library.h"

#include <string.h>

enum { SEARCH_SECONDS = 5, MOST_MISSED = 1024 };

typedef struct {
    lamna_stock *stock;
    const char *identity;
} search;

static const char *found(const search *s) {
    return json_string_value(json_object_get(s->stock->found, s->identity));
}

static void compare(void *context, const char *name) {
    const search *s = context;
    if (found(s) || !lamna_is_identical(&s->stock->identities, name, s->identity)) return;
    const char *identity;
    const json_t *known;
    void *next;
    json_object_foreach_safe(s->stock->found, next, identity, known) {
        if (strcmp(json_string_value(known), name) != 0) continue;
        s->stock->is_stale = true;
        json_object_del(s->stock->found, identity);
    }
    json_object_set_new(s->stock->found, s->identity, json_string(name));
}

const char *lamna_stock_find(lamna_stock *stock, const char *identity) {
    search s = {stock, identity};
    if (!stock->found) stock->found = json_object();
    if (!stock->missed) stock->missed = json_object();
    if (found(&s) && !lamna_is_identical(&stock->identities, found(&s), identity)) {
        stock->is_stale = true;
        json_object_del(stock->found, identity);
    }
    const json_t *missed = json_object_get(stock->missed, identity);
    if (found(&s) || (missed && lamna_seconds() - json_real_value(missed) < SEARCH_SECONDS))
        return found(&s);

    compare(&s, "sample");
    for (size_t i = 0; i < stock->extra_count; i++) compare(&s, stock->extra[i]);
    for (lamna_held held = 0; !found(&s) && held < LAMNA_HELD_KINDS; held++)
        if (held != LAMNA_HELD_CHATS) lamna_library_list(stock->folder, held, compare, &s);

    if (json_object_size(stock->missed) == MOST_MISSED) json_object_clear(stock->missed);
    if (!found(&s)) json_object_set_new(stock->missed, identity, json_real(lamna_seconds()));
    return found(&s);
}

bool lamna_stock_has(lamna_stock *stock, const char *name) {
    lamna_identity identity;
    return *name != '/' && lamna_identify(&stock->identities, name, &identity, NULL) &&
           lamna_stock_find(stock, identity.text);
}

void lamna_stock_release(lamna_stock *stock) {
    lamna_identities_release(&stock->identities);
    json_decref(stock->found);
    json_decref(stock->missed);
}

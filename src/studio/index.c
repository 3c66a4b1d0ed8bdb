#include "studio/index.h"

#include <sqlite3.h>
#include <string.h>
#include <time.h>

#define FOLDER "/.index"
#define FILE_NAME FOLDER "/gallery.sqlite"
#define VERSION "1"
#define MOST_THUMBNAILS "4000"

// Within one tick of a coarse clock, a folder can change and keep its time.
enum { SETTLING_SECONDS = 3 };

// An entry's text is NULL for a folder, and for a file that has not been read. `checked` holds the
// time of each folder as it was last compared with its entries. It lasts for one run, so that a
// start also finds the files that were written over, which leaves their folder's time alone.
static const char schema[] =
    "CREATE TABLE IF NOT EXISTS entries (folder TEXT, name TEXT, size INTEGER, modified INTEGER,"
    "  text TEXT, PRIMARY KEY (folder, name)) WITHOUT ROWID;"
    "CREATE TABLE IF NOT EXISTS thumbnails (file TEXT UNIQUE, size INTEGER, modified INTEGER,"
    "  jpeg BLOB);"
    "CREATE TEMP TABLE checked (folder TEXT PRIMARY KEY, modified INTEGER);"
    "CREATE TEMP TABLE present (name TEXT PRIMARY KEY, size INTEGER, modified INTEGER)"
    "  WITHOUT ROWID;"
    "PRAGMA user_version = " VERSION;

// Nothing is worth waiting for the disk, and one server has the folder to itself. The system
// caches the file, so the server's own memory need not grow with the gallery.
static const char manners[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                              "PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;"
                              "PRAGMA temp.auto_vacuum = FULL; PRAGMA cache_size = -256;"
                              "PRAGMA temp.cache_size = -64";

// After a failure these do nothing, until leave() has dealt with it.

static bool is_sound(lamna_index *index, int code) {
    if (!index->fault && code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        index->fault = code;
    return !index->fault;
}

static void run(lamna_index *index, const char *sql) {
    if (!index->fault) is_sound(index, sqlite3_exec(index->database, sql, NULL, NULL, NULL));
}

// `first`, unless it is NULL, is the statement's ?1.
static sqlite3_stmt *prepare(lamna_index *index, const char *sql, const char *first) {
    sqlite3_stmt *s = NULL;
    if (!index->fault && is_sound(index, sqlite3_prepare_v2(index->database, sql, -1, &s, NULL)) &&
        first)
        is_sound(index, sqlite3_bind_text(s, 1, first, -1, SQLITE_STATIC));
    return s;
}

// As ?2 and ?3.
static sqlite3_stmt *with_info(sqlite3_stmt *s, lamna_file_info info) {
    if (!s) return NULL;
    sqlite3_bind_int64(s, 2, (sqlite3_int64)info.size);
    sqlite3_bind_int64(s, 3, info.modified);
    return s;
}

static bool next_row(lamna_index *index, sqlite3_stmt *s) {
    int code = index->fault ? index->fault : sqlite3_step(s);
    return is_sound(index, code) && code == SQLITE_ROW;
}

// Runs a statement once, frees it, and says whether it gave a row.
static bool finish(lamna_index *index, sqlite3_stmt *s) {
    bool has_row = next_row(index, s);
    sqlite3_finalize(s);
    return has_row;
}

static void connect(lamna_index *index) {
    char *folder = lamna_format(NULL, "%s" FOLDER, index->output);
    char *path = lamna_format(NULL, "%s" FILE_NAME, index->output);
    index->fault = folder && path && lamna_folder_create(folder, NULL) ? 0 : SQLITE_CANTOPEN;
    if (!index->fault) is_sound(index, sqlite3_open(path, &index->database));
    lamna_free(folder);
    lamna_free(path);

    run(index, manners);
    const char *is_foreign =
        "SELECT 1 FROM pragma_user_version WHERE user_version NOT IN (0, " VERSION ")";
    if (finish(index, prepare(index, is_foreign, NULL))) index->fault = SQLITE_SCHEMA;
    run(index, schema);
}

static void disconnect(lamna_index *index) {
    sqlite3_close(index->database);
    index->database = NULL;
}

static void begin_anew(lamna_index *index) {
    static const char *const endings[] = {"", "-wal", "-journal"};
    disconnect(index);
    for (size_t i = 0; i < LAMNA_COUNT(endings); i++) {
        char *path = lamna_format(NULL, "%s" FILE_NAME "%s", index->output, endings[i]);
        if (path) lamna_file_remove(path);
        lamna_free(path);
    }
    connect(index);
    if (!index->fault) return;
    lamna_log_say(index->log, "The gallery has no index, so searches are slow: %s.",
                  sqlite3_errstr(index->fault));
    disconnect(index);
}

static void enter(lamna_index *index) {
    lamna_lock_enter(&index->lock);
    index->fault = index->database ? 0 : SQLITE_CANTOPEN;
}

// Says whether all went well.
static bool leave(lamna_index *index) {
    bool ok = !index->fault;
    if (!ok && index->database) {
        lamna_log_say(index->log, "The gallery's index is begun anew: %s.",
                      sqlite3_errstr(index->fault));
        begin_anew(index);
    }
    lamna_lock_leave(&index->lock);
    return ok;
}

void lamna_index_open(lamna_index *index, const char *output, lamna_log *log) {
    *index = (lamna_index){output, log};
    lamna_lock_init(&index->lock);
    lamna_lock_enter(&index->lock);
    connect(index);
    leave(index);
}

void lamna_index_close(lamna_index *index) {
    disconnect(index);
    lamna_lock_destroy(&index->lock);
}

void lamna_index_clear(lamna_index *index) {
    lamna_lock_enter(&index->lock);
    begin_anew(index);
    lamna_lock_leave(&index->lock);
}

typedef struct {
    lamna_index *index;
    const lamna_sieve *sieve;
    const char *path;
    sqlite3_stmt *insert;
} census;

static bool add_present(void *context, const char *name, lamna_error *err) {
    const census *c = context;
    char *path = lamna_format(err, "%s%s", c->path, name);
    lamna_file_info info;
    bool is_known = path && *name != '.' && lamna_file_stat(path, &info) &&
                    (info.is_folder || c->sieve->counts(name));
    if (is_known) {
        with_info(c->insert, info.is_folder ? (lamna_file_info){0} : info);
        sqlite3_bind_text(c->insert, 1, name, -1, SQLITE_STATIC);
        next_row(c->index, c->insert);
        sqlite3_reset(c->insert);
    }
    lamna_free(path);
    return path && !c->index->fault;
}

// Drops the entries of what has gone or changed, with all that lay below them, and adds the new.
static bool compare(lamna_index *index, const char *folder, const char *path,
                    const lamna_sieve *sieve) {
    static const char *const steps[] = {
        "DELETE FROM entries WHERE (folder, name) IN (SELECT e.folder, e.name"
        "  FROM entries AS gone CROSS JOIN entries AS e"
        "  WHERE gone.folder = ?1 AND gone.name NOT IN (SELECT name FROM present)"
        "  AND e.folder >= ?1 || gone.name || '/' AND e.folder < ?1 || gone.name || '0')",
        "DELETE FROM checked WHERE folder >= ?1 AND substr(folder, 1, length(?1)) = ?1"
        "  AND NOT EXISTS (SELECT 1 FROM entries WHERE entries.folder = checked.folder)",
        "DELETE FROM entries WHERE folder = ?1 AND NOT EXISTS (SELECT 1 FROM present AS p WHERE"
        "  p.name = entries.name AND p.size = entries.size AND p.modified = entries.modified)",
        "INSERT OR IGNORE INTO entries SELECT ?1, name, size, modified, NULL FROM present",
    };
    run(index, "BEGIN");
    census c = {index, sieve, path, prepare(index, "INSERT INTO present VALUES (?, ?, ?)", NULL)};
    bool is_listed = c.insert && lamna_folder_list(path, add_present, &c, NULL);
    sqlite3_finalize(c.insert);
    for (size_t i = 0; is_listed && i < LAMNA_COUNT(steps); i++)
        finish(index, prepare(index, steps[i], folder));
    run(index, "DELETE FROM present; COMMIT");
    return is_listed;
}

static bool bring_up_to_date(lamna_index *index, const char *folder, const lamna_sieve *sieve) {
    const char *is_checked = "SELECT 1 FROM checked WHERE folder = ?1 AND modified = ?3";
    const char *check = "REPLACE INTO checked VALUES (?1, ?3)";
    char *path = lamna_format(NULL, "%s/%s", index->output, folder);
    lamna_file_info info;
    bool ok = path && lamna_file_stat(path, &info);
    if (ok && !finish(index, with_info(prepare(index, is_checked, folder), info))) {
        bool has_settled = time(NULL) - info.modified / 1000000000 >= SETTLING_SECONDS;
        ok = compare(index, folder, path, sieve);
        if (ok && has_settled) finish(index, with_info(prepare(index, check, folder), info));
    }
    lamna_free(path);
    return ok;
}

bool lamna_index_sift(lamna_index *index, const char *folder, const lamna_sieve *sieve) {
    enter(index);
    bool ok = bring_up_to_date(index, folder, sieve);
    sqlite3_stmt *s =
        prepare(index, "SELECT name, text FROM entries WHERE folder = ? ORDER BY name", folder);
    while (ok && next_row(index, s)) {
        const char *name = (const char *)sqlite3_column_text(s, 0);
        const char *text = (const char *)sqlite3_column_text(s, 1);
        if (!text || sieve->may_match(sieve->context, text))
            ok = name && sieve->visit(sieve->context, name, NULL);
    }
    sqlite3_finalize(s);
    return leave(index) && ok;
}

void lamna_index_note(lamna_index *index, const char *file, lamna_file_info info,
                      const char *text) {
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    enter(index);
    sqlite3_stmt *s = prepare(index,
                              "UPDATE entries SET size = ?2, modified = ?3, text = ?1"
                              "  WHERE folder = ?4 AND name = ?5 AND text IS NOT ?1",
                              text);
    if (with_info(s, info)) {
        sqlite3_bind_text(s, 4, file, (int)(name - file), SQLITE_STATIC);
        sqlite3_bind_text(s, 5, name, -1, SQLITE_STATIC);
    }
    finish(index, s);
    leave(index);
}

bool lamna_index_find_thumbnail(lamna_index *index, const char *file, lamna_file_info info,
                                lamna_buffer *out) {
    enter(index);
    sqlite3_stmt *s = prepare(
        index, "SELECT jpeg FROM thumbnails WHERE file = ? AND size = ? AND modified = ?", file);
    const void *jpeg = next_row(index, with_info(s, info)) ? sqlite3_column_blob(s, 0) : NULL;
    if (jpeg) lamna_append(out, jpeg, (size_t)sqlite3_column_bytes(s, 0));
    sqlite3_finalize(s);
    leave(index);
    return jpeg != NULL;
}

void lamna_index_keep_thumbnail(lamna_index *index, const char *file, lamna_file_info info,
                                const lamna_buffer *jpeg) {
    enter(index);
    sqlite3_stmt *s = prepare(index, "REPLACE INTO thumbnails VALUES (?, ?, ?, ?)", file);
    if (with_info(s, info)) sqlite3_bind_blob(s, 4, jpeg->data, (int)jpeg->size, SQLITE_STATIC);
    finish(index, s);
    run(index, "DELETE FROM thumbnails WHERE rowid <= last_insert_rowid() - " MOST_THUMBNAILS);
    leave(index);
}

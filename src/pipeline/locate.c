#include "pipeline/locate.h"

#include "base/file.h"
#include "base/program.h"
#include "base/system.h"

#include <lamna/hub.h>
#include <lamna/model.h>

static const char sample_name[] = "sample";

// Relative to the program or the library, as in bin/, lib/x86_64-linux-gnu/ or a checkout's build/.
// A program that links the static library is elsewhere: for it come the tree that this was built
// from, and the system's folders.
static char *find_sample(lamna_error *err) {
    const char *system = lamna_environment("XDG_DATA_DIRS");
    char *here = lamna_program_folder(err);
    if (!here) return NULL;
    const struct {
        const char *folders, *separators, *below;
    } places[] = {
        {here, "", "/../share/lamna/sample"},
        {here, "", "/../../share/lamna/sample"},
        {here, "", "/../data/sample"},
        {LAMNA_SAMPLE_FOLDER, "", ""},
        {system ? system : "/usr/local/share:/usr/share", ":", "/lamna/sample"},
    };
    char *path = NULL;
    for (size_t i = 0; i < LAMNA_COUNT(places); i++) {
        for (const char *rest = places[i].folders; *rest; rest += *rest != '\0') {
            const size_t size = strcspn(rest, places[i].separators);
            path = lamna_format(err, "%.*s%s", (int)size, rest, places[i].below);
            if (!path || lamna_is_folder(path)) goto done;
            lamna_free(path);
            rest += size;
        }
    }
    path = NULL;
    lamna_error_set(err, LAMNA_NOT_FOUND,
                    "the sample model is missing from %s/../share/lamna/sample: install Lamna "
                    "again, or name another model",
                    here);
done:
    lamna_free(here);
    return path;
}

typedef struct {
    const lamna_session *session;
    const lamna_callbacks *callbacks;
} download;

static void on_progress(void *context, const lamna_hub_progress *progress) {
    const download *d = context;
    lamna_report(d->callbacks, (lamna_progress){LAMNA_PHASE_DOWNLOAD, progress->done,
                                                progress->total, progress->file});
}

static void on_notice(void *context, const char *text) {
    lamna_notify(((const download *)context)->session, "%s", text);
}

static bool on_cancelled(void *context) {
    return !lamna_may_go_on(((const download *)context)->callbacks, NULL);
}

static char *pull(download *d, const char *id, lamna_error *err) {
    const lamna_hub_options options = {sizeof options, .progress = on_progress, .notice = on_notice,
                                       .cancelled = on_cancelled, .context = d};
    lamna_hub_model *model = NULL;
    if (!lamna_hub_pull(id, &options, &model, err)) return NULL;
    char *path = lamna_strdup(lamna_hub_model_path(model), err);
    lamna_hub_model_free(model);
    return path;
}

static bool find(download *d, const char *name, lamna_location *out, lamna_error *err) {
    if (strcmp(name, sample_name) == 0)
        out->path = find_sample(err);
    else
        out->path = lamna_hub_is_id(name) ? pull(d, name, err) : lamna_strdup(name, err);
    if (out->path) out->name = lamna_strdup(name, err);
    return out->name != NULL;
}

bool lamna_locate_default(const lamna_session *session, const lamna_default *usual,
                          const lamna_callbacks *callbacks, lamna_location *out, lamna_error *err) {
    download d = {session, callbacks};
    lamna_error cause = {0};
    if (find(&d, usual->name, out, &cause)) return true;
    if (cause.code != LAMNA_DENIED && cause.code != LAMNA_UNAVAILABLE &&
        cause.code != LAMNA_NOT_FOUND)
        return lamna_error_pass(err, &cause);

    lamna_notify(session, "The default model could not be downloaded (%s). %s", cause.message,
                 usual->notice);
    return find(&d, usual->fallback, out, err);
}

bool lamna_locate(const lamna_session *session, const char *name, const lamna_callbacks *callbacks,
                  lamna_location *out, lamna_error *err) {
    static const lamna_default usual = {
        LAMNA_DEFAULT_MODEL, sample_name,
        "The sample model runs instead. For a full one, give --model a checkpoint file, a "
        "diffusers folder or a hub id."};
    if (lamna_text_given(name)) return find(&(download){session, callbacks}, name, out, err);
    return lamna_locate_default(session, &usual, callbacks, out, err);
}

char *lamna_location_title(const lamna_location *location, lamna_pool *pool, lamna_error *err) {
    char *title = lamna_pool_strdup(pool, location->name, err);
    if (!title || strcmp(title, location->path) != 0) return title;

    for (size_t end = strlen(title); end > 1 && title[end - 1] == '/'; end--) title[end - 1] = '\0';
    char *slash = strrchr(title, '/');
    if (slash && slash[1]) title = slash + 1;
    char *dot = strrchr(title, '.');
    if (dot && dot > title && !lamna_is_folder(location->path)) *dot = '\0';
    return title;
}

void lamna_location_release(lamna_location *location) {
    lamna_free(location->name);
    lamna_free(location->path);
    *location = (lamna_location){0};
}

#include "device/absent.h"

#include "device/kinds.h"

#include <stdio.h>

#define UNUSED __attribute__((unused))

typedef struct {
    lamna_device base;
    lamna_backend backend; // the real one's name and `dump`, and what follows for the rest
} absent;

typedef struct {
    const lamna_device *device;
    lamna_kinds kinds;
    const char *dump;
} printing;

static bool print_kind(void *context, size_t kind, lamna_error *err) {
    const printing *p = context;
    return p->device->backend->dump(&p->device->target, p->kinds.examples.items[kind], p->dump,
                                    err);
}

static bool prepare(lamna_device *device, const lamna_program *program, const char *dump,
                    lamna_exec **out, lamna_error *err) {
    printing p = {device, .dump = dump};
    const bool printed =
        lamna_kinds_sort(program, &p.kinds, err) && lamna_kinds_each(&p.kinds, print_kind, &p, err);
    lamna_kinds_release(&p.kinds);
    *out = printed ? lamna_alloc(1, sizeof **out, err) : NULL;
    if (*out) **out = (lamna_exec){device, program};
    return *out != NULL;
}

static void discard(lamna_exec *exec) {
    lamna_free(exec);
}

static void close_device(lamna_device *device) {
    lamna_free(device);
}

static size_t available(UNUSED lamna_device *device) {
    return SIZE_MAX / 4;
}

static bool allocate(UNUSED lamna_device *device, UNUSED size_t bytes, lamna_address *out,
                     UNUSED lamna_error *err) {
    *out = LAMNA_ALIGNMENT;
    return true;
}

static void release(UNUSED lamna_device *device, UNUSED lamna_address address) {}

static bool write_nothing(UNUSED lamna_device *device, UNUSED lamna_address to,
                          UNUSED const void *from, UNUSED size_t bytes, UNUSED lamna_error *err) {
    return true;
}

static bool upload_nothing(UNUSED lamna_device *device, UNUSED const lamna_upload *uploads,
                           UNUSED size_t count, UNUSED lamna_error *err) {
    return true;
}

static bool copy_nothing(UNUSED lamna_device *device, UNUSED lamna_address to,
                         UNUSED lamna_address from, UNUSED size_t bytes, UNUSED lamna_error *err) {
    return true;
}

static bool bind_nothing(UNUSED lamna_exec *exec, UNUSED const lamna_address *regions,
                         UNUSED lamna_error *err) {
    return true;
}

// A job goes on, so that it prepares all its plans.
static bool run_nothing(UNUSED lamna_exec *exec, UNUSED size_t first, UNUSED size_t count,
                        UNUSED lamna_error *err) {
    return true;
}

static bool wait_for_nothing(UNUSED lamna_device *device, UNUSED int pending,
                             UNUSED lamna_error *err) {
    return true;
}

static bool refuse_to_read(lamna_device *device, UNUSED void *to, UNUSED lamna_address from,
                           UNUSED size_t bytes, lamna_error *err) {
    return lamna_device_check_present(device, err);
}

static bool refuse_to_time(lamna_exec *exec, UNUSED double *seconds, lamna_error *err) {
    return lamna_device_check_present(exec->device, err);
}

bool lamna_absent_open(const lamna_backend *backend, const lamna_card *card, lamna_device **out,
                       lamna_error *err) {
    absent *a = lamna_alloc(1, sizeof *a, err);
    if (!a) return false;
    a->backend = (lamna_backend){
        .name = backend->name,
        .is_gpu = true,
        .dump = backend->dump,
        .close = close_device,
        .available = available,
        .alloc = allocate,
        .free = release,
        .write = write_nothing,
        .upload = upload_nothing,
        .read = refuse_to_read,
        .copy = copy_nothing,
        .prepare = prepare,
        .bind = bind_nothing,
        .run = run_nothing,
        .discard = discard,
        .wait = wait_for_nothing,
        .time = refuse_to_time,
    };
    lamna_device *device = *out = &a->base;
    *device = (lamna_device){&a->backend, lamna_card_target(card), .precision = LAMNA_F16,
                             .is_absent = true};
    lamna_target_forgo_libraries(&device->target); // whose kernels are not ours to print
    (void)snprintf(device->name, sizeof device->name, "%s", card->name);
    (void)snprintf(device->uri, sizeof device->uri, "%s", backend->name);
    if (card->is_unknown) lamna_device_note_unknown(device);
    return true;
}

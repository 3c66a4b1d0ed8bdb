// Finding devices: the table of drivers, and the names that users give them.
#include "device/device.h"

#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "device/absent.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef LAMNA_HAS_CUDA
#define CUDA_BACKEND (&lamna_cuda_backend)
#else
#define CUDA_BACKEND NULL
#endif
#ifdef LAMNA_HAS_VULKAN
#define VULKAN_BACKEND (&lamna_vulkan_backend)
#define FIND_INTEL lamna_vulkan_find_intel
#define FIND_METAL lamna_vulkan_find_metal
#else
#define VULKAN_BACKEND NULL
#define FIND_INTEL NULL
#define FIND_METAL NULL
#endif
#ifdef LAMNA_HAS_HIP
#define HIP_BACKEND (&lamna_hip_backend)
#else
#define HIP_BACKEND NULL
#endif
#ifdef LAMNA_HAS_CPU
#define CPU_BACKEND (&lamna_cpu_backend)
#define CPU_SYNC_BACKEND (&lamna_cpu_sync_backend)
#else
#define CPU_BACKEND NULL
#define CPU_SYNC_BACKEND NULL
#endif
#ifdef __aarch64__
#define HOST_TARGET "aarch64-"
#else
#define HOST_TARGET "x86_64-"
#endif

enum { MOST_DEVICES = 64 }; // of one driver

typedef struct {
    const char *name;
    const lamna_backend *backend;
    const char *option;  // the build option that brings it
    const char *targets; // lamna_card.driver of those that it takes
    enum {
        AUTOMATIC, // listed, and taken when no device is named
        LISTED,
        LISTED_IF_PRESENT,
        UNLISTED,
    } role;
    bool (*find)(int *index, lamna_error *); // where it has only some of its back end's devices
    const char *notice;
} driver;

// The best first. HIP is not automatic, since it has not been tried on hardware.
static const driver drivers[] = {
    {"cuda", CUDA_BACKEND, "LAMNA_CUDA", "cuda", AUTOMATIC},
    {"vulkan", VULKAN_BACKEND, "LAMNA_VULKAN", "vulkan", AUTOMATIC},
    {"metal", VULKAN_BACKEND, "LAMNA_VULKAN", "vulkan", LISTED_IF_PRESENT, FIND_METAL,
     "Metal is driven through Vulkan and MoltenVK, which has not been tried on a Mac"},
    {"intel-gpu", VULKAN_BACKEND, "LAMNA_VULKAN", "vulkan", LISTED_IF_PRESENT, FIND_INTEL},
    {"hip", HIP_BACKEND, "LAMNA_HIP", "hip", LISTED},
    {"rocm", HIP_BACKEND, "LAMNA_HIP", "hip", UNLISTED},
    {"cpu", CPU_BACKEND, "LAMNA_CPU", "cpu", AUTOMATIC},
    {"cpu-task", CPU_BACKEND, "LAMNA_CPU", "cpu", LISTED},
    {"cpu-sync", CPU_SYNC_BACKEND, "LAMNA_CPU", "cpu", LISTED},
    {"ref", &lamna_ref_backend, NULL, "cpu", LISTED},
};

static const driver *driver_named(const char *name, size_t length) {
    for (const driver *d = drivers; d < drivers + LAMNA_COUNT(drivers); d++)
        if (strlen(d->name) == length && strncmp(d->name, name, length) == 0) return d;
    return NULL;
}

static bool check_built(const driver *d, lamna_error *err) {
    return d->backend ||
           lamna_fail(err, LAMNA_UNAVAILABLE, "this build lacks it; build with -D%s=ON", d->option);
}

static bool probe(const driver *d, int index, char *name, size_t size, lamna_error *err) {
    return check_built(d, err) && (!d->find || d->find(&index, err)) &&
           d->backend->probe(index, name, size, err);
}

size_t lamna_device_survey(lamna_device_entry *entries, size_t capacity) {
    size_t count = 0;
    for (const driver *d = drivers; d < drivers + LAMNA_COUNT(drivers); d++) {
        for (int index = 0; d->role != UNLISTED && index < MOST_DEVICES && count < capacity;
             index++) {
            lamna_device_entry *entry = &entries[count];
            lamna_error missing;
            entry->present = probe(d, index, entry->text, sizeof entry->text, &missing);
            if (entry->present) {
                (void)snprintf(entry->uri, sizeof entry->uri, "%s://%d", d->name, index);
            } else if (index == 0) {
                (void)snprintf(entry->uri, sizeof entry->uri, "%s", d->name);
                (void)snprintf(entry->text, sizeof entry->text, "%s", missing.message);
            }
            count += entry->present || (index == 0 && d->role != LISTED_IF_PRESENT);
            if (!entry->present) break;
        }
    }
    return count;
}

static bool open_driver(const driver *d, int index, const lamna_card *named, lamna_device **out,
                        lamna_error *err) {
    int own = index;
    if (!check_built(d, err) || (d->find && !d->find(&own, err)) ||
        !d->backend->open(own, named, out, err))
        return lamna_fail_within(err, "device %s://%d", d->name, index);
    (void)snprintf((*out)->uri, sizeof(*out)->uri, "%s://%d", d->name, index);
    if (d->notice) lamna_device_note(*out, "%s", d->notice);
    return true;
}

// The driver's first device, which nobody has asked for by name.
static bool open_hardware(const driver *d, const lamna_card *named, lamna_device **out,
                          lamna_error *err) {
    if (!open_driver(d, 0, named, out, err)) return false;
    if (!(*out)->is_emulated) return true;
    lamna_error_set(err, LAMNA_UNAVAILABLE,
                    "Vulkan has only %s, which is software; install the GPU's Vulkan driver",
                    (*out)->name);
    lamna_device_close(*out);
    *out = NULL;
    return false;
}

static bool open_best(lamna_device **out, lamna_error *err) {
    const char *maker = lamna_gpu_maker();
    lamna_error why = {0}; // the driver that suits the machine's GPU was passed over
    for (const driver *d = drivers; !*out && d < drivers + LAMNA_COUNT(drivers); d++) {
        lamna_error failure = {0};
        if (d->role != AUTOMATIC) continue;
        // Without a card, Vulkan could only load a software driver, slowly and in vain.
        if (strcmp(d->name, "vulkan") == 0 && !maker && !lamna_is_folder("/dev/dri")) continue;
        const bool suits = d > drivers || (maker && strcmp(maker, "NVIDIA") == 0);
        if (!open_hardware(d, NULL, out, &failure) && suits && why.code == LAMNA_OK) why = failure;
    }
    if (!*out) return lamna_error_pass(err, &why);
    if (maker && why.code != LAMNA_OK)
        lamna_device_note(*out, "using %s, although this machine has a GPU from %s: %s%s",
                          (*out)->backend->is_gpu ? "Vulkan, which is slower than CUDA" : "the CPU",
                          maker, why.message,
                          strcmp(maker, "AMD") == 0 ? "; or with ROCm, try --device hip" : "");
    return true;
}

static bool parse_name(const char *name, const driver **d, int *index, lamna_error *err) {
    const char *arrow = strstr(name, "=>");
    const char *uri = arrow ? arrow + 2 : name;
    uri += strspn(uri, " ");
    const size_t length = strcspn(uri, ": ");
    const char *rest = uri + length;

    long number = 0;
    if (strncmp(rest, "://", 3) == 0 && rest[3] >= '0' && rest[3] <= '9')
        number = strtol(rest + 3, (char **)&rest, 10);
    *d = driver_named(uri, length);
    *index = (int)number;
    return (*d && rest[strspn(rest, " ")] == '\0' && number < INT32_MAX) ||
           lamna_fail(err, LAMNA_INVALID,
                      "\"%s\" is not a device; name one as `lamna devices` lists it, such as "
                      "cuda://0 or cpu",
                      name);
}

// `d` is NULL where no device is named.
static bool open_card(const driver *d, int index, const lamna_card *card, bool dumps,
                      lamna_device **out, lamna_error *err) {
    const driver *own = driver_named(card->driver, strlen(card->driver));
    const bool is_cpu = strcmp(card->driver, "cpu") == 0;
    if (d && strcmp(d->targets, card->driver) != 0)
        return lamna_fail(err, LAMNA_INVALID, "%s is a target for %s, not for %s", card->name,
                          card->driver, d->name);
    if (is_cpu && !lamna_after(card->name, HOST_TARGET))
        return lamna_fail(err, LAMNA_UNAVAILABLE, "this machine's CPU is not %s", card->name);

    char name[128];
    if (dumps && !is_cpu && !(d && probe(d, index, name, sizeof name, NULL)))
        return check_built(own, err) && lamna_absent_open(own->backend, card, out, err);
    return d ? open_driver(d, index, card, out, err) : open_hardware(own, card, out, err);
}

bool lamna_device_open_as(const char *name, const char *target, bool dumps, lamna_device **out,
                          lamna_error *err) {
    const driver *d = NULL;
    int index = 0;
    lamna_card card;
    *out = NULL;
    if (name && *name && !parse_name(name, &d, &index, err)) return false;
    if (target && *target)
        return lamna_card_parse(target, &card, err) && open_card(d, index, &card, dumps, out, err);
    return d ? open_driver(d, index, NULL, out, err) : open_best(out, err);
}

bool lamna_device_open(const char *name, lamna_device **out, lamna_error *err) {
    return lamna_device_open_as(name, NULL, false, out, err);
}

void lamna_device_close(lamna_device *device) {
    if (device) device->backend->close(device);
}

bool lamna_device_check_present(const lamna_device *device, lamna_error *err) {
    return !device->is_absent ||
           lamna_fail(err, LAMNA_NOT_RUN, "the kernels for %s were written, and nothing was run",
                      device->name);
}

void lamna_device_note(lamna_device *device, const char *format, ...) {
    char text[sizeof device->notice];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const size_t end = strlen(device->notice);
    (void)snprintf(device->notice + end, sizeof device->notice - end, "%s%s", end ? "; " : "",
                   text);
}

void lamna_device_note_unknown(lamna_device *device) {
    lamna_device_note(
        device,
        "%s is not a card that Lamna knows, so it gets safe defaults; --target can name "
        "one that is like it",
        device->name);
}

#include "base/system.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

double lamna_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void lamna_sleep(double seconds) {
    time_t whole = (time_t)seconds;
    struct timespec span = {whole, (long)((seconds - (double)whole) * 1e9)};
    nanosleep(&span, NULL);
}

lamna_stamp lamna_local_time(void) {
    lamna_stamp stamp = {0};
    struct tm parts = {0};
    tzset();
    localtime_r(&(time_t){time(NULL)}, &parts);
    strftime(stamp.day, sizeof stamp.day, "%Y%m%d", &parts);
    strftime(stamp.time, sizeof stamp.time, "%H%M%S", &parts);
    return stamp;
}

unsigned lamna_process_id(void) {
    return (unsigned)getpid();
}

lamna_host lamna_host_name(void) {
    lamna_host host = {""};
    (void)gethostname(host.text, sizeof host.text - 1);
    return host;
}

uint64_t lamna_random(void) {
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) == 0) return bits;
    return ((uint64_t)(lamna_seconds() * 1e9) + (uint64_t)getpid()) * 0x9E3779B97F4A7C15;
}

const char *lamna_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *lamna_cache_folder(lamna_error *err) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"LAMNA_CACHE", ""}, {"XDG_CACHE_HOME", "/lamna"}, {"HOME", "/.cache/lamna"}};

    for (size_t i = 0; i < LAMNA_COUNT(places); i++) {
        const char *folder = lamna_environment(places[i].variable);
        if (folder) return lamna_format(err, "%s%s", folder, places[i].below);
    }
    lamna_error_set(err, LAMNA_NOT_FOUND, "there is no cache folder; set HOME or LAMNA_CACHE");
    return NULL;
}

// The number after `key` on the first line of a kernel file that starts with it, or `otherwise`.
static size_t kernel_figure(const char *path, const char *key, size_t otherwise) {
    FILE *file = fopen(path, "re");
    if (!file) return otherwise;
    size_t figure = otherwise, skip = strlen(key);
    for (char line[256], *end; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, skip) != 0) continue;
        size_t read = strtoull(line + skip, &end, 0);
        if (end != line + skip) figure = read;
        break;
    }
    (void)fclose(file);
    return figure;
}

size_t lamna_memory_available(void) {
    size_t machine = kernel_figure("/proc/meminfo", "MemAvailable:", SIZE_MAX / 1024) * 1024;
    size_t limit = kernel_figure("/sys/fs/cgroup/memory.max", "", SIZE_MAX);
    size_t used = kernel_figure("/sys/fs/cgroup/memory.stat", "anon ", 0);
    return LAMNA_MIN(machine, limit > used ? limit - used : 0);
}

static bool has_display_controller(size_t vendor) {
    enum { DISPLAY_CLASS = 3 };
    glob_t devices;
    if (glob("/sys/bus/pci/devices/*", 0, NULL, &devices) != 0) return false;
    bool found = false;
    for (size_t i = 0; !found && i < devices.gl_pathc; i++) {
        char path[256];
        (void)snprintf(path, sizeof path, "%s/class", devices.gl_pathv[i]);
        if (kernel_figure(path, "", 0) >> 16 != DISPLAY_CLASS) continue;
        (void)snprintf(path, sizeof path, "%s/vendor", devices.gl_pathv[i]);
        found = kernel_figure(path, "", 0) == vendor;
    }
    globfree(&devices);
    return found;
}

const char *lamna_gpu_maker(void) {
    // A container or WSL may show the driver's files and no bus.
    static const struct {
        const char *name;
        size_t vendor;
        const char *file;
    } makers[] = {
        {"NVIDIA", 0x10DE, "/dev/nvidiactl"},
        {"NVIDIA", 0x10DE, "/usr/lib/wsl/lib/libcuda.so.1"},
        {"AMD", 0x1002, "/dev/kfd"},
        {"Intel", 0x8086, ""},
        {"Apple", 0x106B, "/System/Library/Frameworks/Metal.framework"},
    };
    for (size_t i = 0; i < LAMNA_COUNT(makers); i++)
        if (access(makers[i].file, F_OK) == 0 || has_display_controller(makers[i].vendor))
            return makers[i].name;
    return NULL;
}

int lamna_descriptor_copy(int descriptor, lamna_error *err) {
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        lamna_error_set(err, errno == EBADF ? LAMNA_INVALID : LAMNA_IO, "file descriptor %d: %s",
                        descriptor, strerror(errno));
    return copy;
}

void lamna_descriptor_close(int descriptor) {
    (void)close(descriptor);
}

void *lamna_library_open(const char *name, lamna_error *err) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!library) lamna_error_set(err, LAMNA_UNAVAILABLE, "%s", dlerror());
    return library;
}

bool lamna_library_find(void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

// Loading the HIP runtime and hipRTC.
#include "base/file.h"
#include "base/system.h"
#include "device/hip/hip.h"

#include <stdio.h>

enum { NEWEST = 7, OLDEST = 5 }; // of ROCm's major versions

lamna_hip_api lamna_hip;

#define SYMBOL(name, ...) {#name, &lamna_hip.name},
#define CALL(name, cuda, hip, ...) {#hip, &lamna_hip.calls.name},

static const char remedy[] = "for an AMD GPU, install ROCm 6 or later, or use vulkan";

// Looks in $ROCM_PATH, then where the system does, then where AMD's packages install.
static void *open_library(const char *name, const char *title, lamna_error *err) {
    lamna_error broken = {0}; // by a file that is there, but does not load
    const char *prefixes[] = {lamna_environment("ROCM_PATH"), "", "/opt/rocm"};
    void *library = NULL;
    for (size_t i = !prefixes[0]; !library && i < LAMNA_COUNT(prefixes); i++)
        for (int version = NEWEST; !library && version >= OLDEST; version--) {
            char path[4096];
            (void)snprintf(path, sizeof path, "%s%s%s.so.%d", prefixes[i],
                           *prefixes[i] ? "/lib/" : "", name, version);
            library = lamna_library_open(path, lamna_file_exists(path) ? &broken : NULL);
        }
    if (!library && broken.code)
        lamna_error_set(err, LAMNA_UNAVAILABLE, "%s does not load: %s", title, broken.message);
    else if (!library)
        lamna_error_set(err, LAMNA_UNAVAILABLE, "%s is missing; %s", title, remedy);
    return library;
}

static bool find(void *library, const char *title, const lamna_symbol *symbols, lamna_error *err) {
    if (!library) return false;
    const char *lacking = lamna_symbols_find(library, symbols);
    return !lacking || lamna_fail(err, LAMNA_UNAVAILABLE, "%s is too old (it lacks %s); %s", title,
                                  lacking, remedy);
}

static bool load(lamna_error *err) {
    static const lamna_symbol runtime_symbols[] = {
        SYMBOL(hipGetErrorString, ) LAMNA_HIP_FUNCTIONS(SYMBOL) LAMNA_GPU_CALLS(CALL){0}};
    static const lamna_symbol compiler_symbols[] = {LAMNA_COMPILER_CALLS(CALL){0}};
    void *runtime = open_library("libamdhip64", "the HIP runtime", err);
    void *properties = &lamna_hip.hipGetDeviceProperties;
    return find(runtime, "the HIP runtime", runtime_symbols, err) &&
           (lamna_library_find(runtime, "hipGetDevicePropertiesR0600", properties) ||
            find(runtime, "the HIP runtime",
                 (lamna_symbol[]){{"hipGetDeviceProperties", properties}, {0}}, err)) &&
           find(open_library("libhiprtc", "hipRTC", err), "hipRTC", compiler_symbols, err);
}

bool lamna_hip_load(lamna_error *err) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, load, err);
}

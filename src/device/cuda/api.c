#include "device/cuda/api.h"

#include "base/file.h"
#include "base/system.h"
#include "device/cuda/cuda.h"

#include <string.h>

lamna_nvidia_api lamna_nv;

#define SYMBOL(name, suffix, ...) {#name #suffix, &lamna_nv.name},
#define CALL(name, cuda, hip, ...) {#cuda, &lamna_nv.calls.name},

static const char fetch_remedy[] =
    "run `./lamna fetch-nvidia` (`lamna-fetch-nvidia`, once installed) to get it from NVIDIA's "
    "packages, or add its folder to "
    "LD_LIBRARY_PATH";

static const struct {
    const char *title;
    const char *files[2]; // for CUDA 13, and for CUDA 12
    const lamna_symbol *symbols;
    const char *remedy;
} libraries[] = {
    [LAMNA_DRIVER] = {"NVIDIA's driver",
                      {"libcuda.so.1", "libcuda.so.1"},
                      (const lamna_symbol[]){LAMNA_DRIVER_FUNCTIONS(SYMBOL)
                                                 LAMNA_GPU_CALLS(CALL){0}},
                      "on a machine with an NVIDIA GPU, install version 525 or later"},
    [LAMNA_NVRTC] = {"NVRTC",
                     {"libnvrtc.so.13", "libnvrtc.so.12"},
                     (const lamna_symbol[]){LAMNA_NVRTC_FUNCTIONS(SYMBOL)
                                                LAMNA_COMPILER_CALLS(CALL){0}},
                     fetch_remedy},
    [LAMNA_CUBLAS] = {"cuBLAS",
                      {"libcublasLt.so.13", "libcublasLt.so.12"},
                      (const lamna_symbol[]){LAMNA_CUBLAS_FUNCTIONS(SYMBOL){0}},
                      fetch_remedy},
    [LAMNA_CUDNN] = {"cuDNN 9",
                     {"libcudnn.so.9", "libcudnn.so.9"},
                     (const lamna_symbol[]){LAMNA_CUDNN_FUNCTIONS(SYMBOL){0}},
                     fetch_remedy},
};

static void *open_in(const char *folder, const char *file) {
    char *path = lamna_format(NULL, "%s%s", folder, file);
    void *library = path ? lamna_library_open(path, NULL) : NULL;
    lamna_free(path);
    return library;
}

// NVRTC opens its companion by name alone, which works once that is loaded.
static bool open_companion(void *folder, const char *name,
                           __attribute__((unused)) lamna_error *err) {
    if (strstr(name, "libnvrtc-builtins.so.") == name) open_in(folder, name);
    return true;
}

// Looks among the libraries that ./lamna fetched, then where the system does, then in the toolkit.
static void *open_library(lamna_nvidia_library which) {
    char *cache = lamna_cache_folder(NULL);
    char *fetched = cache ? lamna_format(NULL, "%s/nvidia/lib/", cache) : NULL;
    const char *folders[] = {fetched ? fetched : "", "", "/usr/local/cuda/lib64/"};
    const bool too_new = which != LAMNA_DRIVER && lamna_nv.driver_version / 1000 == 12;

    void *library = NULL;
    for (size_t i = 0; !library && i < LAMNA_COUNT(folders); i++) {
        for (size_t version = too_new; !library && version < 2; version++)
            library = open_in(folders[i], libraries[which].files[version]);
        if (library && which == LAMNA_NVRTC && *folders[i])
            (void)lamna_folder_list(folders[i], open_companion, (void *)folders[i], NULL);
    }
    lamna_free(fetched);
    lamna_free(cache);
    return library;
}

static bool load(lamna_nvidia_library which, lamna_error *err) {
    const char *title = libraries[which].title, *remedy = libraries[which].remedy;
    void *library = open_library(which);
    if (!library) return lamna_fail(err, LAMNA_UNAVAILABLE, "%s is missing; %s", title, remedy);
    const char *lacking = lamna_symbols_find(library, libraries[which].symbols);
    if (lacking)
        return lamna_fail(err, LAMNA_UNAVAILABLE, "%s is too old (it lacks %s); %s", title, lacking,
                          remedy);
    if (which != LAMNA_DRIVER) return true;

    if (lamna_cu_check(lamna_nv.cuInit(0), "starting NVIDIA's driver", err) &&
        lamna_cu_check(lamna_nv.cuDriverGetVersion(&lamna_nv.driver_version),
                       "reading the driver's version", err))
        return true;
    return lamna_fail(err, LAMNA_UNAVAILABLE, "%s; check that `nvidia-smi` lists the GPU",
                      err->message);
}

bool lamna_nvidia_load(lamna_nvidia_library library, lamna_error *err) {
    static lamna_lock lock = LAMNA_LOCK_INIT;
    static bool tried[LAMNA_COUNT(libraries)];
    static lamna_error outcomes[LAMNA_COUNT(libraries)];

    lamna_lock_enter(&lock);
    if (!tried[library]) load(library, &outcomes[library]);
    tried[library] = true;
    lamna_lock_leave(&lock);
    return lamna_error_pass(err, &outcomes[library]);
}

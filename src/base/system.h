// The clock, the environment, the machine's memory, and libraries loaded at run time.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

double lamna_seconds(void); // from an arbitrary start; never goes back
void lamna_sleep(double seconds);

typedef struct {
    char day[9], time[7]; // "YYYYMMDD" and "HHMMSS"
} lamna_stamp;

lamna_stamp lamna_local_time(void);

unsigned lamna_process_id(void);

typedef struct {
    char text[256];
} lamna_host;

lamna_host lamna_host_name(void);

uint64_t lamna_random(void); // different in every process; not for secrets

const char *lamna_environment(const char *name); // NULL when unset or empty

// $LAMNA_CACHE, or "lamna" in the user's cache folder. It may not exist yet. The caller frees it.
char *lamna_cache_folder(lamna_error *err);

// Bytes that this process could still take without swapping, within its cgroup's limit.
size_t lamna_memory_available(void);

// Who made the machine's GPU, whether or not it has a driver: "NVIDIA", "AMD", "Intel" or NULL.
const char *lamna_gpu_maker(void);

// Another descriptor for the same thing, which children do not inherit; or -1.
int lamna_descriptor_copy(int descriptor, lamna_error *err);
void lamna_descriptor_close(int descriptor);

// Libraries stay loaded for good: GPU drivers do not survive being unloaded.
void *lamna_library_open(const char *name, lamna_error *err);
// Stores the function's address in the function pointer that stands at `slot`.
bool lamna_library_find(void *library, const char *name, void *slot);

// What this process has on a GPU, as nvidia-smi shows it. Only the driver's management library
// knows, and it is loaded only when someone asks.
#include "base/system.h"
#include "device/cuda/cuda.h"

enum { MOST_PROCESSES = 128 };

typedef struct {
    unsigned id;
    unsigned long long bytes; // all ones where the driver cannot tell, as under WSL
    unsigned instances[2];
} process;

static struct {
    int (*start)(void);
    int (*find_card)(const char *bus, void **card);
    int (*list_processes)(void *card, unsigned *count, process *processes);
} nvml;

static bool load(void) {
    static const lamna_symbol symbols[] = {
        {"nvmlInit_v2", &nvml.start},
        {"nvmlDeviceGetHandleByPciBusId_v2", &nvml.find_card},
        {"nvmlDeviceGetComputeRunningProcesses_v2", &nvml.list_processes},
        {0},
    };
    static lamna_lock lock = LAMNA_LOCK_INIT;
    static bool tried, loaded;

    lamna_lock_enter(&lock);
    void *library = tried ? NULL : lamna_library_open("libnvidia-ml.so.1", NULL);
    if (library) loaded = !lamna_symbols_find(library, symbols) && nvml.start() == 0;
    tried = true;
    const bool ok = loaded;
    lamna_lock_leave(&lock);
    return ok;
}

size_t lamna_cuda_used(lamna_device *device) {
    char bus[32];
    void *card;
    process processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES / 2; // some drivers have longer entries
    if (!load() || lamna_nv.cuDeviceGetPCIBusId(bus, sizeof bus, ((lamna_gpu *)device)->ordinal) ||
        nvml.find_card(bus, &card) || nvml.list_processes(card, &count, processes))
        return 0;
    // In a container the driver knows processes by other numbers, but an only one must be this.
    for (const process *p = processes; p < processes + count; p++)
        if ((count == 1 || p->id == lamna_process_id()) && p->bytes != ~0ULL) return p->bytes;
    return 0;
}

// The interface that every back end implements, and finding a device by name.
//
// A device is one queue: writes, copies and runs happen in the order they were asked for, and may
// return before they have happened. One thread uses a device at a time, but for `available` and
// `prepare`, which any thread may call at any time.
#pragma once

#include "compile/plan.h"
#include "target/cards.h"

#include <lamna/array.h>

typedef uint64_t lamna_address; // of a byte on the device

typedef struct lamna_backend lamna_backend;

// Each back end's own struct begins with one of these.
typedef struct {
    const lamna_backend *backend;
    lamna_target target;
    char name[128];        // "NVIDIA H100 80GB HBM3"
    char uri[32];          // "cuda://0"; lamna_device_open() fills it
    char notice[512];      // what slows this device down, and the remedy; or ""
    lamna_dtype precision; // its default
    bool is_emulated;      // a GPU in software, which is slower than the CPU back end
    bool is_absent;        // see device/absent.h
    size_t idle_bytes; // a guess at what its driver takes for a process, where `used` cannot tell
} lamna_device;

// A program with its kernels chosen. Each back end's own struct begins with one of these.
typedef struct {
    lamna_device *device;
    const lamna_program *program;
} lamna_exec;

// Fills `to` with `bytes` of an upload, from its byte `offset` on. Both are multiples of the
// element size, but may cut a quantised block. Several threads may call it at once.
typedef void lamna_fill(void *context, void *to, size_t offset, size_t bytes);

// The fill of an upload whose context is its bytes.
static inline void lamna_fill_from(void *from, void *to, size_t offset, size_t bytes) {
    memcpy(to, (const char *)from + offset, bytes);
}

typedef struct {
    lamna_address to;
    size_t bytes;
    lamna_fill *fill;
    void *context;
} lamna_upload;

// A copy to the device that needs no help from the host.
typedef struct {
    lamna_address to;
    const void *from;
    size_t bytes;
    void *pin; // of the memory that `from` lies in
} lamna_parcel;

struct lamna_backend {
    const char *name;
    bool is_gpu;

    // Names device `index` without opening it. Fails with LAMNA_UNAVAILABLE, saying what is
    // missing, when the driver or that device is absent.
    bool (*probe)(int index, char *name, size_t size, lamna_error *);
    // `named` takes the place of the target that the device would infer, unless it is NULL.
    bool (*open)(int index, const lamna_card *named, lamna_device **out, lamna_error *);
    void (*close)(lamna_device *);

    size_t (*available)(lamna_device *); // bytes that could still be allocated
    bool (*alloc)(lamna_device *, size_t bytes, lamna_address *out, lamna_error *);
    void (*free)(lamna_device *, lamna_address); // waits for earlier work; accepts 0

    // These two are done with the host's memory when they return. The uploads do not overlap.
    bool (*write)(lamna_device *, lamna_address to, const void *from, size_t bytes, lamna_error *);
    bool (*upload)(lamna_device *, const lamna_upload *uploads, size_t count, lamna_error *);
    // Waits for earlier work, so its errors can surface here.
    bool (*read)(lamna_device *, void *to, lamna_address from, size_t bytes, lamna_error *);
    bool (*copy)(lamna_device *, lamna_address to, lamna_address from, size_t bytes, lamna_error *);

    // Compiles kernels and picks algorithms: the slow part, which needs no addresses. The program
    // outlives the exec. Kernel sources go to files whose paths start with `dump`, unless it is
    // NULL.
    bool (*prepare)(lamna_device *, const lamna_program *, const char *dump, lamna_exec **out,
                    lamna_error *);
    // Gives the address of each region of the plan; again whenever one has moved. The array stays
    // valid until the next bind.
    bool (*bind)(lamna_exec *, const lamna_address *regions, lamna_error *);
    // Runs `count` dispatches from `first` on. A whole program may be replayed from a recording.
    bool (*run)(lamna_exec *, size_t first, size_t count, lamna_error *);
    void (*discard)(lamna_exec *);

    // Returns when no more than `pending` runs (0 or 1) are unfinished.
    bool (*wait)(lamna_device *, int pending, lamna_error *);

    // For a GPU: writes the kernels that `prepare` would, with no device.
    bool (*dump)(const lamna_target *, const lamna_dispatch *, const char *dump, lamna_error *);

    // Optional: the address of `bytes` at the memory's offset, until `free` is given it.
    bool (*import)(lamna_device *, const lamna_exported_memory *, size_t bytes, lamna_address *out,
                   lamna_error *);

    // Optional: runs the whole program at the addresses that the bound array holds by now.
    bool (*run_afresh)(lamna_exec *, lamna_error *);
    // Optional, all or none: a fence passes when the work before it has ended, or failed. `mark`
    // makes one, or moves one that it is given. Any thread may ask after one at any time.
    bool (*mark)(lamna_device *, void **fence, lamna_error *);
    bool (*has_passed)(lamna_device *, void *fence);
    bool (*await)(lamna_device *, void *fence, lamna_error *);
    void (*unmark)(lamna_device *, void *fence);

    // Optional: all the bytes that this process has on the device, by the driver's count; 0 where
    // the driver does not tell. Any thread may call it at any time.
    size_t (*used)(lamna_device *);
    // Optional, all or none. `pin` allocates host memory and returns its handle, or NULL if the
    // system refuses. A fetch's parcels set out when all earlier work has ended, and travel beside
    // what is asked for after it. The next fetch, which may have none, makes later work wait for
    // them.
    void *(*pin)(lamna_device *, size_t bytes, void **memory);
    void (*unpin)(lamna_device *, void *pin); // waits for earlier work
    bool (*fetch)(lamna_device *, const lamna_parcel *parcels, size_t count, lamna_error *);

    // Optional: runs the whole program, and gives each dispatch's time by the device's own clock.
    bool (*time)(lamna_exec *, double *seconds, lamna_error *);
    // Optional: what runs a dispatch, such as "cuDNN".
    const char *(*engine)(lamna_exec *, size_t index);
};

static inline lamna_address lamna_operand_address(const lamna_operand *operand,
                                                  const lamna_address *regions) {
    if (!operand->region) return 0;
    return regions[operand->region] +
           lamna_dtype_bytes(operand->dtype, (size_t)operand->layout.offset);
}

extern const lamna_backend lamna_ref_backend, lamna_cpu_backend, lamna_cpu_sync_backend,
    lamna_cuda_backend, lamna_vulkan_backend, lamna_hip_backend;

// From the number of an Intel GPU, or of one that MoltenVK drives, to its number on Vulkan.
bool lamna_vulkan_find_intel(int *index, lamna_error *err);
bool lamna_vulkan_find_metal(int *index, lamna_error *err);

// One line of the list of devices: a device, or a driver that has none.
typedef struct {
    bool present;
    char uri[32];   // "cuda://0", or the driver's name alone
    char text[512]; // the device's name, or what is missing
} lamna_device_entry;

// Lists the best first. Returns how many entries it wrote.
size_t lamna_device_survey(lamna_device_entry *entries, size_t capacity);

// Opens "[NAME => ]DRIVER[://INDEX]", and never another in its place. NULL or "" picks the best
// device; if that is the CPU although the machine has a GPU, the device's notice says why.
bool lamna_device_open(const char *name, lamna_device **out, lamna_error *err);
// The same with a target (target/cards.h), which may be NULL. Where no device is named, the target
// picks the driver. A caller that `dumps` kernels gets an absent card, unless it names a present
// one.
bool lamna_device_open_as(const char *name, const char *target, bool dumps, lamna_device **out,
                          lamna_error *err);
void lamna_device_close(lamna_device *device);

// Fails with LAMNA_NOT_RUN for an absent card.
bool lamna_device_check_present(const lamna_device *device, lamna_error *err);

// These add to the device's notice.
__attribute__((format(printf, 2, 3))) void lamna_device_note(lamna_device *device,
                                                             const char *format, ...);
void lamna_device_note_unknown(lamna_device *device);

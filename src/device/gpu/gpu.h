// What the CUDA and HIP back ends share: one stream, modules that are compiled at run time, and a
// graph that replays each program. A driver adds how it opens a card and which kernels it takes.
#pragma once

#include "base/thread.h"
#include "device/device.h"
#include "device/gpu/calls.h"
#include "kernels/kernel.h"

// Host memory reaches the device through pinned slots: two for each thread of an upload.
enum { LAMNA_GPU_SLOTS = 32, LAMNA_GPU_SLOT_BYTES = 2 << 20 };

typedef struct {
    lamna_hash source;
    enum { LAMNA_MODULE_ABSENT, LAMNA_MODULE_BUILDING, LAMNA_MODULE_READY } state;
    void *module, *function;
    size_t users;
} lamna_gpu_module;

typedef struct lamna_gpu_driver lamna_gpu_driver;

// Each driver's own struct begins with one of these.
typedef struct {
    lamna_device base;
    const lamna_gpu_driver *driver;
    int ordinal;
    bool prefetches; // whether kernels that can are told the next weights
    void *stream;
    lamna_address workspace, counters;

    char *slots;
    void *slot_emptied[LAMNA_GPU_SLOTS]; // events
    size_t next_slot;
    void *run_ended[2]; // events, taken in turn
    size_t runs;
    void *fetch_stream, *handover; // the event by which either stream waits for the other

    lamna_lock lock; // guards the rest, which preparing threads share
    LAMNA_LIST(lamna_gpu_module *) modules;
    size_t compiling;
    bool cache_grew;
} lamna_gpu;

// A printed kernel, compiled and loaded. Kernels with one source share a module.
typedef struct {
    lamna_kernel printed;
    lamna_gpu_module *module;
} lamna_gpu_kernel;

// One dispatch about to be queued.
typedef struct {
    lamna_gpu *gpu;
    const lamna_dispatch *dispatch;
    lamna_kernel_arguments arguments; // with every address filled in
    bool overlaps;                    // whether its first kernel may start before the last ends
} lamna_gpu_call;

// A way to run a dispatch. Dispatches of one signature share one.
typedef struct lamna_gpu_method lamna_gpu_method;
struct lamna_gpu_method {
    bool (*queue)(lamna_gpu_call *call, const lamna_gpu_method *method, lamna_error *err);
    void (*release)(void *state);
    void *state; // the maker's own
    lamna_gpu_kernel kernels[LAMNA_MOST_KERNELS];
    bool prefetches;
    char engine[48];
};

struct lamna_gpu_driver {
    const lamna_gpu_calls *calls;
    const char *extension;      // of a kernel's source file
    const char *chip_option;    // the compiler's, which the target's name follows
    const char *options[3];     // its others
    const char *unknown_chip;   // what its log then holds
    const char *remedy;         // for that
    void (*enter)(lamna_gpu *); // makes it the calling thread's device
    const char *(*explain)(int result);
    int (*compiler_version)(void);

    // Fills a zeroed method, and prints its kernels but does not load them.
    bool (*make)(lamna_gpu *, const lamna_dispatch *, lamna_gpu_method *, lamna_error *);
    int (*allow_shared)(void *function, uint32_t bytes); // NULL where kernels declare all theirs
    int (*launch)(lamna_gpu *, const lamna_gpu_kernel *, void **parameters, bool overlaps);
};

// Any thread may come in, so each entry makes the device current.
static inline lamna_gpu *lamna_gpu_enter(lamna_device *device) {
    lamna_gpu *gpu = (lamna_gpu *)device;
    gpu->driver->enter(gpu);
    return gpu;
}

// The largest power of two, up to 16, that divides the operand's address.
static inline uint32_t lamna_gpu_alignment(const lamna_operand *operand) {
    uint32_t bits =
        (uint32_t)operand->layout.offset * (uint32_t)lamna_dtype_size(operand->dtype) | 16;
    return bits & -bits;
}

// device.c

// Turns a call's result into an error that says what was being done.
bool lamna_gpu_check(const lamna_gpu_driver *driver, int result, const char *doing,
                     lamna_error *err);
// Makes the stream and the memory of a device that has its target and its lock. Stopping frees all
// three, also after a start that failed.
bool lamna_gpu_start(lamna_gpu *gpu, lamna_error *err);
void lamna_gpu_stop(lamna_gpu *gpu);

size_t lamna_gpu_available(lamna_device *);
bool lamna_gpu_alloc(lamna_device *, size_t bytes, lamna_address *out, lamna_error *);
void lamna_gpu_free(lamna_device *, lamna_address);
bool lamna_gpu_wait(lamna_device *, int pending, lamna_error *);
bool lamna_gpu_mark(lamna_device *, void **fence, lamna_error *);
bool lamna_gpu_has_passed(lamna_device *, void *fence);
bool lamna_gpu_await(lamna_device *, void *fence, lamna_error *);
void lamna_gpu_unmark(lamna_device *, void *fence);

// transfer.c
bool lamna_gpu_write(lamna_device *, lamna_address to, const void *from, size_t bytes,
                     lamna_error *);
bool lamna_gpu_upload(lamna_device *, const lamna_upload *uploads, size_t count, lamna_error *);
bool lamna_gpu_read(lamna_device *, void *to, lamna_address from, size_t bytes, lamna_error *);
bool lamna_gpu_copy(lamna_device *, lamna_address to, lamna_address from, size_t bytes,
                    lamna_error *);

// fetch.c
void *lamna_gpu_pin(lamna_device *, size_t bytes, void **memory);
void lamna_gpu_unpin(lamna_device *, void *pin);
bool lamna_gpu_fetch(lamna_device *, const lamna_parcel *parcels, size_t count, lamna_error *);

// kernel.c

// Needs no GPU. `code` starts as {0}.
bool lamna_gpu_compile(const lamna_gpu_driver *driver, const lamna_kernel *kernel,
                       const lamna_target *target, lamna_buffer *code, lamna_error *err);
// Writes the source to a file whose path starts with `dump`, unless that is NULL. If another
// thread is building the module and `waits` is false, it returns at once, and must be called again.
bool lamna_gpu_kernel_load(lamna_gpu *gpu, lamna_gpu_kernel *kernel, const char *dump, bool waits,
                           lamna_error *err);
void lamna_gpu_kernel_release(lamna_gpu *gpu, lamna_gpu_kernel *kernel);
// Adds its registers and shared memory to the text.
void lamna_gpu_kernel_describe(lamna_gpu *gpu, const lamna_gpu_kernel *kernel, char *text,
                               size_t size);

// method.c

// Up to that many `parameters` follow the arguments.
enum { LAMNA_GPU_PARAMETERS = 8 };
bool lamna_gpu_launch(lamna_gpu_call *call, const lamna_gpu_kernel *kernel, void *const *parameters,
                      size_t count, lamna_error *err);
// A method's `queue`, where that is to launch its kernels in order.
bool lamna_gpu_queue_kernels(lamna_gpu_call *call, const lamna_gpu_method *method,
                             lamna_error *err);
void lamna_gpu_method_custom(const lamna_dispatch *dispatch, lamna_gpu_method *method);
void lamna_gpu_method_release(lamna_gpu *gpu, lamna_gpu_method *method);
// A back end's `dump`, through a device that has only its driver and its target.
bool lamna_gpu_dump(lamna_gpu *gpu, const lamna_dispatch *dispatch, const char *dump,
                    lamna_error *err);

// exec.c
bool lamna_gpu_prepare(lamna_device *, const lamna_program *, const char *dump, lamna_exec **out,
                       lamna_error *);
bool lamna_gpu_bind(lamna_exec *, const lamna_address *regions, lamna_error *);
bool lamna_gpu_run(lamna_exec *, size_t first, size_t count, lamna_error *);
bool lamna_gpu_run_afresh(lamna_exec *, lamna_error *);
void lamna_gpu_discard(lamna_exec *);
bool lamna_gpu_time(lamna_exec *, double *seconds, lamna_error *);
const char *lamna_gpu_engine(lamna_exec *, size_t index);

// All of those, as fields of a lamna_backend.
#define LAMNA_GPU_BACKEND                                                                          \
    .is_gpu = true, .available = lamna_gpu_available, .alloc = lamna_gpu_alloc,                    \
    .free = lamna_gpu_free, .write = lamna_gpu_write, .upload = lamna_gpu_upload,                  \
    .read = lamna_gpu_read, .copy = lamna_gpu_copy, .prepare = lamna_gpu_prepare,                  \
    .bind = lamna_gpu_bind, .run = lamna_gpu_run, .discard = lamna_gpu_discard,                    \
    .wait = lamna_gpu_wait, .run_afresh = lamna_gpu_run_afresh, .mark = lamna_gpu_mark,            \
    .has_passed = lamna_gpu_has_passed, .await = lamna_gpu_await, .unmark = lamna_gpu_unmark,      \
    .pin = lamna_gpu_pin, .unpin = lamna_gpu_unpin, .fetch = lamna_gpu_fetch,                      \
    .time = lamna_gpu_time, .engine = lamna_gpu_engine

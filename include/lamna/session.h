// Sessions: one device, with the plans and weights that it holds. See lamna.h for the rules.
#ifndef LAMNA_SESSION_H
#define LAMNA_SESSION_H

#include <lamna/error.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

const char *lamna_version(void); // "0.1.0"

// A device, or a driver that has none.
typedef struct {
    bool present;
    const char *uri;  // "cuda://0", or the absent driver's name
    const char *text; // the device's name, or what is missing
} lamna_device_info;

// Visits the best device first. `device` lives until the visit returns.
void lamna_devices(void (*visit)(void *context, const lamna_device_info *device), void *context);

// How weights and activations are stored. Sums, norms and the sampler's state are always fp32.
typedef enum {
    LAMNA_PRECISION_DEFAULT = 0, // the device's: fp16 on a GPU, fp32 on a CPU
    LAMNA_PRECISION_FP32 = 1,
    LAMNA_PRECISION_FP16 = 2,
    LAMNA_PRECISION_BF16 = 3,
    // fp16, but most products of a UNet and of a chat's prompt are in fp8. It needs a Hopper GPU.
    LAMNA_PRECISION_FP8 = 4,
} lamna_precision;

const char *lamna_precision_name(lamna_precision precision); // "fp16"
bool lamna_precision_parse(const char *name, lamna_precision *out, lamna_error *err);

typedef struct {
    size_t struct_size;
    // "[NAME => ]DRIVER[://INDEX]". A named device is never replaced; NULL picks the best.
    const char *device;
    lamna_precision precision;
    const char *dump;        // a folder for each graph after every pass, and each kernel's source
    const char *skip_passes; // compiler passes to leave out, such as "fuse,stage"
    bool profile;            // each result gets a profile, for which its plans run a few more times
    // Hears what the user should know although nothing failed. The session keeps both pointers.
    void (*notice)(void *context, const char *message);
    void *context;
    size_t most_plans; // that its cache holds, with those in preparation; 0 is 128
    // On the bytes that Lamna allocates on the device; 0 is none. See docs/memory.md.
    size_t memory_limit;
    bool ondemand; // a job holds one network's weights at a time, even where all would fit
    // A card to compile for, in place of the one inferred: "gfx1100", "sm_86", "rdna3-7900-linux".
    // With `dump` it need not be present, and jobs then end in LAMNA_NOT_RUN. See docs/devices.md.
    const char *target;
    bool driver_counts; // the limit is on all that this process has on a GPU, by the driver's count
} lamna_session_options;

typedef struct lamna_session lamna_session;

// `options` may be NULL.
bool lamna_session_open(const lamna_session_options *options, lamna_session **out,
                        lamna_error *err);
void lamna_session_close(lamna_session *session); // after its models

const lamna_device_info *lamna_session_device(const lamna_session *session);
lamna_precision lamna_session_precision(const lamna_session *session); // never the default's 0

// Gives back the device memory of every plan that is not in use, with its weights. They are
// prepared and loaded again when they are next needed.
void lamna_session_trim(lamna_session *session);
// The bytes that the session could still allocate on its device, within its limit.
size_t lamna_session_room(lamna_session *session);

// Since the session opened.
typedef struct {
    size_t struct_size;
    size_t plans, hits, preparations, evictions;          // of the plan cache
    size_t loads;                                         // how often weights went to the device
    size_t weight_bytes, device_bytes, peak_device_bytes; // as allocated by Lamna itself
    double prepare_seconds, load_seconds;                 // summed over plans
} lamna_counters;

void lamna_session_counters(lamna_session *session, lamna_counters *out);

// Numbers never change, and later releases may add more.
typedef enum {
    LAMNA_PHASE_DOWNLOAD = 0, // counts bytes
    LAMNA_PHASE_PREPARE = 1,  // compiling plans
    LAMNA_PHASE_LOAD = 2,     // moving weights to the device
    LAMNA_PHASE_ENCODE = 3,   // the prompt
    LAMNA_PHASE_DENOISE = 4,  // counts evaluations of the model: one a step, for most schedulers
    LAMNA_PHASE_DECODE = 5,   // counts images
} lamna_phase;

const char *lamna_phase_name(lamna_phase phase); // "denoise"; NULL past the last

typedef struct {
    lamna_phase phase;
    uint64_t done, total; // a total of 0 is unknown
    const char *item;     // what is being worked on, such as a file; or ""
    const void *job;      // for lamna_progress_preview(); NULL where there is nothing to see
} lamna_progress;

// Watches one long call, on the thread that made it. Either function may be NULL, and neither may
// start another job in the session.
typedef struct {
    size_t struct_size;
    void (*progress)(void *context, const lamna_progress *progress);
    // Asked at least once a step. True ends the call with LAMNA_CANCELLED.
    bool (*cancelled)(void *context);
    void *context;
} lamna_callbacks;

#ifdef __cplusplus
}
#endif
#endif

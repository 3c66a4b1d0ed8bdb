// A stand-in for the HIP runtime, whose memory is the host's. A stream's work is put off until
// something waits for it, so a missing wait gives a wrong answer. At exit it reports leaks.
//
//     STAND_IN_CARDS   "CHIP,NAME[,integrated];...": the cards, in the order of their ordinals
//     STAND_IN_MEMORY  each card's bytes
//     STAND_IN_IDLE    if set, kernels do nothing, and memory starts as zeros
#include "../fault.h"
#include "machine.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    WRONG_CHIP = 209,
    NOT_FOUND = 500,
    FIRST_FATAL = 700,
    LAUNCH_FAILURE = 719,
    NOT_WHILE_CAPTURING = 900,
};
enum { MOST_STREAMS = 64, SHARED_BYTES = 64 << 10 };

typedef struct stream stream;

typedef struct {
    stream *stream;
    size_t position; // of the work that it follows
    double seconds;  // at which that ended
} event;

typedef struct {
    enum { SET, COPY, LAUNCH, RECORD, FOLLOW } kind;
    void *to; // or the event to record
    const void *from;
    size_t bytes;
    event followed;
    const stand_in_module *module;
    unsigned grid[3], threads;
    _Alignas(8) char parameters[256];
} work;

typedef struct {
    work *items;
    size_t count;
} graph;

struct stream {
    int card;
    size_t given, done; // `queue` holds the work between the two
    graph queue, *capture;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current;
static stream *streams[MOST_STREAMS];
static size_t allocated;
static long handles;
static int fatal;

static void leave(__attribute__((unused)) const int *result) {
    pthread_mutex_unlock(&lock);
}

static int enter(const char *function) {
    pthread_mutex_lock(&lock);
    const int result = fault_in(function);
    if (result >= FIRST_FATAL) fatal = result;
    return fatal ? fatal : result;
}

// Holds the lock until the function returns.
#define ENTER                                                                                      \
    __attribute__((cleanup(leave))) const int refusal = enter(__func__);                           \
    if (refusal) return refusal

static int made(void *out, void *handle) {
    memcpy(out, &handle, sizeof handle);
    handles++;
    return 0;
}

static int freed(void *handle) {
    free(handle);
    handles--;
    return 0;
}

__attribute__((destructor)) static void report_leaks(void) {
    if (handles && !fatal) fprintf(stderr, "the stand-in has %ld handles left\n", handles);
}

// Cards.

typedef struct {
    char chip[64], name[128], kind[16];
} card;

static bool find_card(int ordinal, card *out) {
    const char *text = getenv("STAND_IN_CARDS");
    for (; text && ordinal > 0; ordinal--) text = strchr(text, ';') ? strchr(text, ';') + 1 : NULL;
    *out = (card){0};
    return text && sscanf(text, "%63[^,],%127[^,;],%15[^;]", out->chip, out->name, out->kind) >= 2;
}

int hipRuntimeGetVersion(int *version) {
    *version = 60300000;
    return 0;
}

const char *hipGetErrorString(int result) {
    return result >= FIRST_FATAL ? "the card failed" : "the call was refused";
}

int hipGetDeviceCount(int *count) {
    card c;
    for (*count = 0; find_card(*count, &c);) ++*count;
    return *count ? 0 : NO_DEVICE;
}

int hipSetDevice(int ordinal) {
    current = ordinal;
    return 0;
}

int hipDeviceGetName(char *name, int size, int ordinal) {
    card c;
    if (!find_card(ordinal, &c)) return INVALID_DEVICE;
    return snprintf(name, (size_t)size, "%s", c.name) < 0;
}

// As ROCm 5 lays them out.
int hipGetDeviceProperties(char properties[792], int ordinal) {
    card c;
    if (!find_card(ordinal, &c)) return INVALID_DEVICE;
    memset(properties, 1, 792);
    memcpy(properties, c.name, sizeof c.name);
    memcpy(properties + 396, c.chip, sizeof c.chip);
    return 0;
}

int hipDeviceGetAttribute(int *value, int which, int ordinal) {
    card c;
    if (!find_card(ordinal, &c)) return INVALID_DEVICE;
    switch (which) {
    case 16: *value = strcmp(c.kind, "integrated") == 0; return 0;
    case 63: *value = 4; return 0; // processors
    case 74: *value = SHARED_BYTES; return 0;
    case 87: *value = strncmp(c.chip, "gfx9", 4) == 0 ? 64 : 32; return 0;
    default: return INVALID_VALUE;
    }
}

// Streams.

static void append(graph *g, const work *w) {
    if ((g->count & (g->count - 1)) == 0)
        g->items = reallocarray(g->items, g->count ? 2 * g->count : 1, sizeof *w);
    g->items[g->count++] = *w;
}

static int give(stream *s, const work *w) {
    if (s->card != current) return INVALID_DEVICE;
    append(s->capture ? s->capture : &s->queue, w);
    s->given += !s->capture;
    return 0;
}

static int finish(stream *s, size_t position);

static void perform(work *w) {
    void *parameters[STAND_IN_MOST_PARAMETERS];
    struct timespec now;
    switch (w->kind) {
    case SET: memset(w->to, (int)w->threads, w->bytes); break;
    case COPY: memcpy(w->to, w->from, w->bytes); break;
    case FOLLOW: finish(w->followed.stream, w->followed.position); break;
    case RECORD:
        clock_gettime(CLOCK_MONOTONIC, &now);
        ((event *)w->to)->seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
        break;
    case LAUNCH:
        if (getenv("STAND_IN_IDLE")) break;
        for (size_t i = 0, at = 0; w->module->sizes[i]; at += w->module->sizes[i++])
            parameters[i] = w->parameters + at;
        if (stand_in_launch(w->module, w->grid, w->threads, parameters)) fatal = LAUNCH_FAILURE;
    }
}

static int finish(stream *s, size_t position) {
    while (s && !fatal && s->done < position)
        perform(&s->queue.items[s->queue.count - (s->given - s->done++)]);
    if (s && s->done == s->given) s->queue.count = 0;
    return fatal;
}

static void finish_all(void) {
    for (size_t i = 0; i < MOST_STREAMS; i++)
        if (streams[i]) finish(streams[i], streams[i]->given);
}

int hipStreamCreateWithFlags(stream **out, unsigned flags) {
    ENTER;
    size_t i = 0;
    while (i < MOST_STREAMS && streams[i]) i++;
    if (flags > 1 || i == MOST_STREAMS) return INVALID_VALUE;
    streams[i] = calloc(1, sizeof **out);
    streams[i]->card = current;
    return made(out, streams[i]);
}

int hipStreamDestroy(stream *s) {
    ENTER;
    finish_all();
    for (size_t i = 0; i < MOST_STREAMS; i++)
        if (streams[i] == s) streams[i] = NULL;
    free(s->queue.items);
    return freed(s);
}

int hipStreamSynchronize(stream *s) {
    ENTER;
    if (!s) return 0;
    return s->capture ? NOT_WHILE_CAPTURING : finish(s, s->given);
}

int hipStreamWaitEvent(stream *s, const event *e, unsigned flags) {
    ENTER;
    return flags ? INVALID_VALUE : give(s, &(work){FOLLOW, .followed = *e});
}

int hipEventCreateWithFlags(event **out, unsigned flags) {
    ENTER;
    return flags & ~2U ? INVALID_VALUE : made(out, calloc(1, sizeof **out));
}

int hipEventDestroy(event *e) {
    ENTER;
    finish_all();
    return freed(e);
}

int hipEventRecord(event *e, stream *s) {
    ENTER;
    if (s->capture) return NOT_WHILE_CAPTURING;
    e->stream = s;
    e->position = s->given + 1;
    return give(s, &(work){RECORD, e});
}

int hipEventSynchronize(const event *e) {
    ENTER;
    return finish(e->stream, e->position);
}

int hipEventQuery(const event *e) {
    return hipEventSynchronize(e);
}

int hipEventElapsedTime(float *milliseconds, const event *from, const event *to) {
    ENTER;
    *milliseconds = (float)(1e3 * (to->seconds - from->seconds));
    return from->seconds && to->seconds ? 0 : INVALID_VALUE;
}

// Memory.

int hipMemGetInfo(size_t *unused, size_t *total) {
    ENTER;
    const char *text = getenv("STAND_IN_MEMORY");
    *total = text ? strtoull(text, NULL, 10) : 8ULL << 30;
    *unused = *total > allocated ? *total - allocated : 0;
    return 0;
}

int hipMalloc(void **out, size_t bytes) {
    size_t unused = 0, total;
    hipMemGetInfo(&unused, &total);
    ENTER;
    void *memory = bytes <= unused ? memalign(256, bytes) : NULL;
    if (!memory) return OUT_OF_MEMORY;
    if (getenv("STAND_IN_IDLE") && bytes < 32 << 20)
        memset(memory, 0, bytes); // the rest are mapped
    allocated += malloc_usable_size(memory);
    return made(out, memory);
}

int hipFree(void *memory) {
    ENTER;
    finish_all();
    allocated -= malloc_usable_size(memory);
    return freed(memory);
}

int hipHostMalloc(void **out, size_t bytes, unsigned flags) {
    ENTER;
    return flags ? INVALID_VALUE : made(out, memalign(4096, bytes));
}

int hipHostFree(void *memory) {
    ENTER;
    finish_all();
    return freed(memory);
}

int hipMemsetD8Async(void *to, unsigned char value, size_t bytes, stream *s) {
    ENTER;
    return give(s, &(work){SET, to, .bytes = bytes, .threads = value});
}

int hipMemcpyDtoDAsync(void *to, const void *from, size_t bytes, stream *s) {
    ENTER;
    return give(s, &(work){COPY, to, from, bytes});
}

int hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes, stream *s) {
    ENTER;
    return give(s, &(work){COPY, to, from, bytes});
}

int hipMemcpyDtoHAsync(void *to, const void *from, size_t bytes, stream *s) {
    ENTER;
    return give(s, &(work){COPY, to, from, bytes});
}

// Graphs.

int hipStreamBeginCapture(stream *s, int mode) {
    ENTER;
    return s->capture || mode > 2 ? INVALID_VALUE : made(&s->capture, calloc(1, sizeof(graph)));
}

int hipStreamEndCapture(stream *s, graph **out) {
    ENTER;
    *out = s->capture;
    s->capture = NULL;
    return *out ? 0 : INVALID_VALUE;
}

int hipGraphInstantiateWithFlags(graph **out, const graph *g, unsigned long long flags) {
    ENTER;
    if (flags) return INVALID_VALUE;
    made(out, calloc(1, sizeof *g));
    for (size_t i = 0; i < g->count; i++) append(*out, &g->items[i]);
    return 0;
}

int hipGraphLaunch(const graph *g, stream *s) {
    ENTER;
    int result = 0;
    for (size_t i = 0; !result && i < g->count; i++) result = give(s, &g->items[i]);
    return result;
}

int hipGraphDestroy(graph *g) {
    ENTER;
    free(g->items);
    return freed(g);
}

int hipGraphExecDestroy(graph *g) {
    return hipGraphDestroy(g);
}

// Kernels.

int hipModuleLoadData(void **out, const stand_in_code *code) {
    ENTER;
    if (memcmp(code, "\177ELF", 4) == 0) return WRONG_CHIP; // it is for a real one
    char path[] = P_tmpdir "/stand-in-XXXXXX";
    const int file = mkstemp(path);
    const bool written = write(file, code->file, code->bytes) == (ssize_t)code->bytes;
    void *library = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    close(file);
    unlink(path);
    if (!library) return INVALID_VALUE;

    card c;
    const stand_in_module *module = dlsym(library, "stand_in_kernel");
    find_card(current, &c);
    c.chip[strcspn(c.chip, ":")] = '\0';
    const int result = *c.chip == 'g' && strcmp(c.chip, module->chip) != 0  ? WRONG_CHIP
                       : module->shared_end - module->shared > SHARED_BYTES ? INVALID_VALUE
                                                                            : made(out, library);
    if (result) dlclose(library);
    return result;
}

int hipModuleUnload(void *library) {
    ENTER;
    finish_all();
    handles--;
    return dlclose(library);
}

int hipModuleGetFunction(const stand_in_module **out, void *library, const char *name) {
    ENTER;
    *out = dlsym(library, "stand_in_kernel");
    return strcmp((*out)->name, name) == 0 ? 0 : NOT_FOUND;
}

int hipFuncGetAttribute(int *value, int which, const stand_in_module *module) {
    enum { SHARED = 1, REGISTERS = 4, ANY_NUMBER = 42 };
    *value = which == SHARED      ? (int)(module->shared_end - module->shared)
             : which == REGISTERS ? ANY_NUMBER
                                  : 0;
    return 0;
}

int hipModuleLaunchKernel(const stand_in_module *module, unsigned x, unsigned y, unsigned z,
                          unsigned threads, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, stream *s, void **parameters, void **extra) {
    ENTER;
    if (!x || !y || !z || !threads || threads > 1024 || 1ULL * x * threads >> 32 ||
        threads_y != 1 || threads_z != 1 || shared_bytes || extra)
        return INVALID_VALUE;
    work w = {LAUNCH, .module = module, .grid = {x, y, z}, .threads = threads};
    for (size_t i = 0, at = 0; module->sizes[i]; at += module->sizes[i++])
        memcpy(w.parameters + at, parameters[i], module->sizes[i]);
    return give(s, &w);
}

// Finding and opening AMD's GPUs.
#include "device/hip/hip.h"

enum {
    ATTRIBUTE_INTEGRATED = 16,
    ATTRIBUTE_PROCESSORS = 63,
    ATTRIBUTE_SHARED_BYTES = 74,
    ATTRIBUTE_SUBGROUP = 87,
};

static int attribute(int ordinal, int which, int otherwise) {
    int value = 0;
    const int result = lamna_hip.hipDeviceGetAttribute(&value, which, ordinal);
    return result == 0 && value > 0 ? value : otherwise;
}

// Cards are numbered discrete first.
static bool find(int index, int *ordinal, char *name, size_t size, lamna_error *err) {
    int count = 0;
    if (!lamna_hip_load(err)) return false;
    if (lamna_hip.hipGetDeviceCount(&count) || count == 0)
        return lamna_fail(err, LAMNA_UNAVAILABLE,
                          "HIP sees no GPU; check that `rocminfo` lists one, and that you may "
                          "open /dev/kfd");
    for (int i = 0; i < 2 * count; i++) {
        *ordinal = i % count;
        if (attribute(*ordinal, ATTRIBUTE_INTEGRATED, 0) == i / count && index-- == 0)
            return lamna_gpu_check(&lamna_hip_driver,
                                   lamna_hip.hipDeviceGetName(name, (int)size, *ordinal),
                                   "naming the GPU", err);
    }
    return lamna_fail(err, LAMNA_UNAVAILABLE,
                      "HIP sees %d GPU%s; `lamna devices` lists what is there", count,
                      count == 1 ? "" : "s");
}

static bool probe(int index, char *name, size_t size, lamna_error *err) {
    int ordinal;
    return find(index, &ordinal, name, size, err);
}

// The properties' layout changes between versions of HIP. In all, they start with the card's name,
// and the chip's is the only text after that.
static bool read_chip(int ordinal, lamna_card *card) {
    struct {
        _Alignas(8) char name[256];
        char rest[4096];
    } properties = {0};
    (void)lamna_hip.hipGetDeviceProperties(&properties, ordinal);
    const char *chip = memmem(properties.rest, sizeof properties.rest, "gfx", 3);
    return chip && lamna_card_parse(chip, card, NULL);
}

static bool identify(const lamna_gpu *gpu, const lamna_card *named, lamna_card *card,
                     lamna_error *err) {
    if (read_chip(gpu->ordinal, card)) return true;
    const char *chip = named ? named->name : lamna_card_chip(gpu->base.name);
    // hipRTC crashes on a chip that it does not know, so only the runtime may name a new one.
    return (chip && lamna_card_parse(chip, card, NULL) && !card->is_unknown) ||
           lamna_fail(err, LAMNA_UNAVAILABLE,
                      "HIP does not say which chip \"%s\" has; name it, as in --target gfx1100",
                      gpu->base.name);
}

// Code runs only on the chip that it was built for, so a named card lends no more than its
// schedules, and its matrix unit where this chip may have the same.
static bool describe(lamna_gpu *gpu, const lamna_card *named, lamna_error *err) {
    lamna_card card;
    if (!identify(gpu, named, &card, err)) return false;
    const lamna_target own = lamna_card_target(&card);
    const int subgroup = attribute(gpu->ordinal, ATTRIBUTE_SUBGROUP, own.subgroup);
    const int shared = attribute(gpu->ordinal, ATTRIBUTE_SHARED_BYTES, INT32_MAX);

    lamna_target *target = &gpu->base.target;
    *target = named ? lamna_card_target(named) : own;
    if (target->subgroup != subgroup || !(own.matrix.m || card.is_unknown))
        target->matrix = (lamna_matrix_unit){0};
    memcpy(target->name, own.name, sizeof own.name);
    target->subgroup = subgroup;
    target->processors = attribute(gpu->ordinal, ATTRIBUTE_PROCESSORS, own.processors);
    target->shared_bytes = LAMNA_MIN(target->shared_bytes, (size_t)shared);
    if ((named ? named : &card)->is_unknown) lamna_device_note_unknown(&gpu->base);
    return true;
}

static void close_device(lamna_device *device) {
    lamna_gpu_stop(lamna_gpu_enter(device));
    lamna_free(device);
}

static bool open_device(int index, const lamna_card *named, lamna_device **out, lamna_error *err) {
    lamna_gpu found = {{&lamna_hip_backend, .precision = LAMNA_F16}, &lamna_hip_driver};
    if (!find(index, &found.ordinal, found.base.name, sizeof found.base.name, err) ||
        !describe(&found, named, err))
        return false;
    lamna_gpu *gpu = lamna_alloc(1, sizeof *gpu, err);
    if (!gpu) return false;
    *gpu = found;
    lamna_lock_init(&gpu->lock);

    if (!lamna_gpu_start(lamna_gpu_enter(&gpu->base), err)) {
        close_device(&gpu->base);
        return false;
    }
    lamna_device_note(&gpu->base, "the HIP back end has not been tried on AMD hardware; `lamna "
                                  "devices --check --device hip` tests it on yours");
    *out = &gpu->base;
    return true;
}

static bool dump(const lamna_target *target, const lamna_dispatch *dispatch, const char *path,
                 lamna_error *err) {
    lamna_gpu gpu = {{.target = *target}, &lamna_hip_driver};
    return lamna_gpu_dump(&gpu, dispatch, path, err);
}

const lamna_backend lamna_hip_backend = {
    "hip",        .probe = probe,   .open = open_device, .close = close_device,
    .dump = dump, LAMNA_GPU_BACKEND};

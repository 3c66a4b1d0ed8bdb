#include "target/cards.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef __APPLE__
#define SYSTEM "macos"
#else
#define SYSTEM "linux"
#endif

enum { TURING = 75 };

// Of a vendor's families that fit a driver's report, the first is the likeliest. On AMD's chips,
// 64 KB is a whole processor's shared memory. CDNA's matrix kernels keep to half, so that no block
// runs alone.
// clang-format off
static const lamna_family families[] = {
    // name, chips, vendor, subgroup, registers, processors, shared KB twice, matrix
    {"unknown",   {0},                 0,                      8, 128,   8, 32,  32},
    {"rdna3",     {"gfx11"},           LAMNA_VENDOR_AMD,      32, 128,  60, 64,  64, {16, 16, 16}},
    {"rdna4",     {"gfx12"},           LAMNA_VENDOR_AMD,      32, 128,  56, 64,  64, {16, 16, 16}},
    {"rdna2",     {"gfx103"},          LAMNA_VENDOR_AMD,      32, 128,  40, 64,  64},
    {"rdna1",     {"gfx101"},          LAMNA_VENDOR_AMD,      32, 128,  36, 64,  64},
    {"cdna3",     {"gfx94", "gfx95"},  LAMNA_VENDOR_AMD,      64, 255, 304, 64,  32, {16, 16, 16}},
    {"cdna2",     {"gfx90a"},          LAMNA_VENDOR_AMD,      64, 255, 104, 64,  32, {16, 16, 16}},
    {"cdna1",     {"gfx908"},          LAMNA_VENDOR_AMD,      64, 128, 120, 64,  32, {16, 16, 16}},
    {"rgcn5",     {"gfx90"},           LAMNA_VENDOR_AMD,      64, 128,  56, 64,  64},
    {"rgcn4",     {"gfx8"},            LAMNA_VENDOR_AMD,      64, 128,  36, 64,  64},
    {"rgcn3",     {0},                 LAMNA_VENDOR_AMD,      64, 128,  32, 64,  64},
    {"ampere",    {"sm_8"},            LAMNA_VENDOR_NVIDIA,   32, 255,  46, 48,  99, {16, 16, 16}},
    {"turing",    {"sm_7"},            LAMNA_VENDOR_NVIDIA,   32, 255,  36, 48,  64, {16, 16, 16}},
    {"hopper",    {"sm_9"},            LAMNA_VENDOR_NVIDIA,   32, 255, 132, 48, 227, {16, 16, 16}},
    {"blackwell", {"sm_1"},            LAMNA_VENDOR_NVIDIA,   32, 255,  70, 48,  99, {16, 16, 16}},
    {"pascal",    {0},                 LAMNA_VENDOR_NVIDIA,   32, 255,  15, 48},
    {"arc",       {0},                 LAMNA_VENDOR_INTEL,    16, 128,  28, 32,   0, {8, 8, 16}},
    {"xe",        {0},                 LAMNA_VENDOR_INTEL,    16, 128,   6, 32},
    {"m1",        {0},                 LAMNA_VENDOR_APPLE,    32, 128,  10, 32},
    {"adreno",    {0},                 LAMNA_VENDOR_QUALCOMM, 64, 128,   6, 32},
    {"valhall",   {0},                 LAMNA_VENDOR_ARM,      16,  64,  10, 32},
    {"cpu",       {0},                 LAMNA_VENDOR_MESA,      8, 128,   8, 32},
};

// The first whose words are all in a card's name counts.
static const struct row {
    const char *words[2];
    const char *family, *product, *chip;
    int processors;
} cards[] = {
    {{"MI300X"},             "cdna3",  "mi300x",   "gfx942",  304},
    {{"MI300A"},             "cdna3",  "mi300a",   "gfx940",  228},
    {{"MI210"},              "cdna2",  "mi210",    "gfx90a",  104},
    {{"MI250"},              "cdna2",  "mi250",    "gfx90a",  104},
    {{"MI100"},              "cdna1",  "mi100",    "gfx908",  120},
    {{"MI50"},               "rgcn5",  "mi50",     "gfx906",   60},
    {{"MI60"},               "rgcn5",  "mi60",     "gfx906",   64},
    {{"W7900"},              "rdna3",  "w7900",    "gfx1100",  96},
    {{"7900"},               "rdna3",  "7900",     "gfx1100",  84},
    {{"RX", "7800"},         "rdna3",  "7800",     "gfx1101",  60},
    {{"780M", "Radeon"},     "rdna3",  "780m",     "gfx1103",  12},
    {{"6900"},               "rdna2",  "6900",     "gfx1030",  80},
    {{"6800"},               "rdna2",  "6800",     "gfx1030",  60},
    {{"6700"},               "rdna2",  "6700",     "gfx1031",  40},
    {{"V620"},               "rdna2",  "v620",     "gfx1030",  72},
    {{"H100"},               "hopper", "h100",     "sm_90",   132},
    {{"A100", "SXM4"},       "ampere", "a100",     "sm_80",   108},
    {{"RTX", "4090"},        "ampere", "rtx4090",  "sm_89",   128},
    {{"RTX", "4080"},        "ampere", "rtx4080",  "sm_89",    76},
    {{"RTX", "4070"},        "ampere", "rtx4070",  "sm_89",    46},
    {{"RTX", "3090"},        "ampere", "rtx3090",  "sm_86",    82},
    {{"RTX", "3080"},        "ampere", "rtx3080",  "sm_86",    68},
    {{"RTX", "3070"},        "ampere", "rtx3070",  "sm_86",    46},
    {{"RTX", "3060"},        "ampere", "rtx3060",  "sm_86",    28},
    {{"RTX", "3050"},        "ampere", "rtx3050",  "sm_86",    20},
    {{"RTX", "2080"},        "turing", "rtx2080",  "sm_75",    46},
    {{"RTX 4000"},           "turing", "rtx4000",  "sm_75",    36},
    {{"RTX 5000"},           "turing", "rtx5000",  "sm_75",    48},
    {{"RTX 6000"},           "turing", "rtx6000",  "sm_75",    72},
    {{"RTX 8000"},           "turing", "rtx8000",  "sm_75",    72},
    {{"TITAN", "RTX"},       "turing", "titanrtx", "sm_75",    72},
    {{"GTX", "1060"},        "pascal", "gtx1060",  NULL,       10},
    {{"GTX", "1070"},        "pascal", "gtx1070",  NULL,       15},
    {{"GTX", "1080"},        "pascal", "gtx1080",  NULL,       20},
    {{"A770"},               "arc",    "770",      NULL,       32},
    {{"A750"},               "arc",    "770",      NULL,       28},
    {{"Apple", "M1"},        "m1",     "moltenvk", NULL,        8},
    {{"Apple", "M2"},        "m1",     "moltenvk", NULL,       10},
    {{"Adreno", "740"},      "adreno", "a740",     NULL,        6},
    {{"llvmpipe"},           "cpu",    "llvmpipe"},
    {{"AMD"},                "rdna2",  "unknown"},
    {{"Radeon"},             "rdna2",  "unknown"},
};
// clang-format on

#define EACH(item, table) for ((item) = (table); (item) < (table) + LAMNA_COUNT(table); (item)++)

static const lamna_family *family_named(const char *name, size_t length) {
    const lamna_family *f;
    EACH(f, families)
    if (strlen(f->name) == length && strncmp(f->name, name, length) == 0) return f;
    return NULL;
}

static const lamna_family *family_of_chip(const char *chip) {
    const lamna_family *f;
    EACH(f, families) {
        for (size_t i = 0; i < LAMNA_COUNT(f->chips) && f->chips[i]; i++)
            if (lamna_after(chip, f->chips[i])) return f;
    }
    return families;
}

static const struct row *card_named(const char *name) {
    const struct row *c;
    EACH(c, cards) {
        if (strcasestr(name, c->words[0]) && (!c->words[1] || strcasestr(name, c->words[1])))
            return c;
    }
    return NULL;
}

static int processors_of(const lamna_card *card) {
    const struct row *c;
    EACH(c, cards) {
        char start[sizeof card->name];
        (void)snprintf(start, sizeof start, "%s-%s-", c->family, c->product);
        if (c->processors &&
            (lamna_after(card->name, start) || (c->chip && lamna_after(card->name, c->chip))))
            return c->processors;
    }
    return card->family->processors;
}

// Whether the text is the prefix, and then two to four of those characters.
static bool is_chip(const char *text, const char *prefix, const char *characters) {
    const char *rest = lamna_after(text, prefix);
    const size_t length = rest ? strspn(rest, characters) : 0;
    return length >= 2 && length <= 4 && !rest[length];
}

static int generation_of(const lamna_card *card) {
    return (int)strtol(card->name + strlen("sm_"), NULL, 10);
}

bool lamna_card_parse(const char *name, lamna_card *out, lamna_error *err) {
    // Kernels suit a chip with any of its features, as in "gfx90a:sramecc+:xnack-". "macos" is
    // SHARK's target for Metal.
    const char *whole = strcmp(name, "macos") == 0 ? "m1-moltenvk-macos" : name;
    const size_t length = strcspn(whole, ":");
    *out = (lamna_card){.family = families};
    if (length < sizeof out->name) memcpy(out->name, whole, length);

    const lamna_family *named = family_named(out->name, strcspn(out->name, "-"));
    if (is_chip(out->name, "gfx", "0123456789abcdef"))
        out->driver = "hip";
    else if (is_chip(out->name, "sm_", "0123456789a"))
        out->driver = "cuda";
    else if (lamna_after(name, "x86_64-") || lamna_after(name, "aarch64-"))
        out->driver = "cpu";
    else if (named && lamna_is_printable(name))
        out->driver = "vulkan";
    else
        return lamna_fail(err, LAMNA_INVALID,
                          "\"%.100s\" is not a target; name one such as gfx1100, sm_86 or "
                          "rdna3-7900-linux, as docs/devices.md lists them",
                          name);
    if (strcmp(out->driver, "cuda") == 0 && generation_of(out) < TURING)
        return lamna_fail(err, LAMNA_INVALID,
                          "CUDA needs sm_75 or later; for %s use a Vulkan target, such as "
                          "pascal-gtx1080-linux",
                          out->name);

    out->family = named ? named : family_of_chip(out->name);
    out->processors = processors_of(out);
    out->is_unknown = out->family == families && strcmp(out->driver, "cpu") != 0;
    return true;
}

// Only AMD's families differ in a subgroup that the driver cannot change.
static bool has_shape(const lamna_family *f, const lamna_card_report *report) {
    return f->vendor == report->vendor &&
           (f->vendor != LAMNA_VENDOR_AMD || f->subgroup == report->least_subgroup);
}

static const lamna_family *family_reported(const lamna_card_report *report) {
    const lamna_family *f, *found = NULL;
    EACH(f, families) {
        if (f == families || !has_shape(f, report)) continue;
        if ((f->matrix.m > 0) == report->has_matrix) return f;
        found = f;
    }
    return found;
}

lamna_card lamna_card_infer(const lamna_card_report *report) {
    const struct row *c = card_named(report->name);
    const lamna_family *named = c ? family_named(c->family, strlen(c->family)) : NULL;
    const lamna_family *reported = family_reported(report);

    // An old driver may hide a matrix unit, but none invents one.
    const bool agrees =
        named && (named == reported || !reported ||
                  (has_shape(named, report) && (named->matrix.m || !report->has_matrix)));
    lamna_card card = {.driver = "vulkan", .family = agrees ? named : reported};
    card.is_unknown = !card.family;
    if (!card.family) card.family = families;
    card.processors = agrees && c->processors ? c->processors : card.family->processors;
    const bool apple = card.family->vendor == LAMNA_VENDOR_APPLE;
    (void)snprintf(card.name, sizeof card.name, "%s-%s-%s", card.family->name,
                   agrees ? c->product : "unknown", apple ? "macos" : SYSTEM);
    return card;
}

const char *lamna_card_chip(const char *name) {
    const struct row *c = card_named(name);
    return c ? c->chip : NULL;
}

lamna_target lamna_card_target(const lamna_card *card) {
    const lamna_family *f = card->family;
    if (strcmp(card->driver, "cuda") == 0)
        return lamna_target_nvidia(generation_of(card), card->processors,
                                   (size_t)LAMNA_MAX(f->native_kb, 64) << 10, SIZE_MAX);

    const bool hip = strcmp(card->driver, "hip") == 0;
    lamna_target target =
        lamna_target_portable(hip ? LAMNA_DIALECT_HIP : LAMNA_DIALECT_GLSL, card->processors);
    memcpy(target.name, card->name, sizeof target.name);
    target.shared_bytes = (size_t)(hip ? f->native_kb : f->shared_kb) << 10;
    target.subgroup = hip ? LAMNA_MAX(f->subgroup, 32) : f->subgroup;
    target.registers = f->registers;
    target.pool_kb = f->vendor == LAMNA_VENDOR_AMD ? 64 : 0;
    if (!hip) target.most_operands = LAMNA_VULKAN_OPERANDS;
    if (!card->is_unknown) target.most_threads = 1024;
    target.has_f16 = hip || !card->is_unknown;
    // gfx12 lays its fragments out anew, which only Vulkan's cooperative matrices hide.
    if (!hip || !lamna_after(card->name, "gfx12")) target.matrix = f->matrix;
    target.matrix.bf16 = hip && target.matrix.m;
    return target;
}

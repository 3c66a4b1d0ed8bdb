// The table of GPUs: their families, the cards that are known by name, and SHARK's names for them.
#pragma once

#include "base/error.h"
#include "target/target.h"

enum { // as on the PCI bus
    LAMNA_VENDOR_AMD = 0x1002,
    LAMNA_VENDOR_APPLE = 0x106B,
    LAMNA_VENDOR_NVIDIA = 0x10DE,
    LAMNA_VENDOR_ARM = 0x13B5,
    LAMNA_VENDOR_QUALCOMM = 0x5143,
    LAMNA_VENDOR_INTEL = 0x8086,
    LAMNA_VENDOR_MESA = 0x10005,
};

// Chips that are scheduled alike. Where a driver reports a figure, its own counts.
typedef struct {
    const char *name;     // "rdna3", which starts its targets on Vulkan
    const char *chips[4]; // how its targets on HIP or CUDA start
    uint32_t vendor;
    int subgroup, registers;
    int processors;           // of a middling card
    int shared_kb, native_kb; // to a block: on Vulkan, and on HIP or CUDA
    lamna_matrix_unit matrix;
} lamna_family;

typedef struct {
    char name[32];      // "rdna3-7900-linux", "gfx1100", "sm_86" or "x86_64-linux-gnu"
    const char *driver; // that takes such a name: "vulkan", "hip", "cuda" or "cpu"
    const lamna_family *family;
    int processors;
    bool is_unknown; // and so of a family of safe defaults
} lamna_card;

// Reads a target's name, as --target gives it or as HIP reports it.
bool lamna_card_parse(const char *name, lamna_card *out, lamna_error *err);

// What a Vulkan driver says about a card.
typedef struct {
    const char *name;
    uint32_t vendor;
    int least_subgroup;
    bool has_matrix;
} lamna_card_report;

// By the report, or where that leaves it open, by the card's name.
lamna_card lamna_card_infer(const lamna_card_report *report);

// "gfx1100" for "AMD Radeon RX 7900 XTX". NULL where the name does not tell.
const char *lamna_card_chip(const char *name);

// From the table alone. Not for a CPU.
lamna_target lamna_card_target(const lamna_card *card);

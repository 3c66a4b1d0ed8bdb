// Floods in two steps: each band of rows by itself, on any thread, and then across their seams.
#pragma once

#include "device/cpu/kernel.h"
#include "graph/picture.h"

// A dispatch's result, which holds LAMNA_FLOOD_ marks.
typedef struct {
    uint8_t *data;
    int64_t images, height, width;
} lamna_cpu_marks;

lamna_cpu_marks lamna_cpu_marks_of(const lamna_cpu_call *call);

typedef struct {
    uint8_t *marks; // of its top row
    int64_t image, top, bottom;
} lamna_cpu_band;

int64_t lamna_cpu_band_count(lamna_cpu_marks marks);
lamna_cpu_band lamna_cpu_band_of(lamna_cpu_marks marks, int64_t index);

// Touches no other row.
void lamna_cpu_flood_band(lamna_cpu_marks marks, lamna_cpu_band band);
void lamna_cpu_flood_seams(const lamna_cpu_call *call, lamna_cpu_marks marks);

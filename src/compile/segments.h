// Which of a plan's weights stay on the host when they do not all fit on the device, and when they
// cross. Its programs are cut into segments, which take turns with two slots of device memory: the
// weights of one arrive while the one before it runs.
#pragma once

#include "compile/plan.h"

enum { LAMNA_SLOTS = 2 };

// A packed region that stays on the host.
typedef struct {
    uint32_t region;
    size_t offset; // in its segment's slot
} lamna_visitor;

// Segment i has slot i % LAMNA_SLOTS.
typedef struct {
    lamna_stage stage;
    size_t first, end;                 // of that program's dispatches
    size_t first_visitor, end_visitor; // which no other segment reads
} lamna_segment;

typedef struct {
    LAMNA_LIST(lamna_segment) segments; // all of the request program, then all of the step program
    LAMNA_LIST(lamna_visitor) visitors;
    size_t slot_bytes;
    size_t host_bytes, device_bytes; // of the weights; the second includes the slots
} lamna_segments;

// Keeps as much on the device as `room` allows. Where even the least is more, it gives the least.
// Release `out` whether or not this succeeds.
bool lamna_segments_cut(const lamna_plan *plan, size_t room, lamna_segments *out, lamna_error *err);
void lamna_segments_release(lamna_segments *segments);

// Running a plan whose weights do not all fit on the device. The rest stay on the host, packed, and
// cross behind the compute each time that they are needed: compile/segments.h says which and when.
#pragma once

#include "compile/segments.h"
#include "runtime/memory.h"

typedef struct {
    lamna_segments cut;
    lamna_block slots[LAMNA_SLOTS];
    lamna_block *homes;    // by region: where a visitor is on the host, once the store has said
    lamna_parcel *parcels; // room for one segment's
} lamna_stream;

// The least of the device that the plan's weights can take, streamed or not.
bool lamna_stream_least(const lamna_plan *plan, size_t *weight_bytes, lamna_error *err);

// Its weights and slots take at most `room` of the device, where they can.
bool lamna_stream_open(lamna_engine *engine, const lamna_plan *plan, size_t room,
                       lamna_stream **out, lamna_error *err);
void lamna_stream_close(lamna_engine *engine, lamna_stream *stream); // accepts NULL

// Where a visitor of that segment is while it is on the device.
static inline lamna_address lamna_stream_seat(const lamna_stream *stream, size_t segment,
                                              const lamna_visitor *visitor) {
    return stream->slots[segment % LAMNA_SLOTS].address + visitor->offset;
}

// Queues the whole program.
bool lamna_stream_run(lamna_stream *stream, lamna_exec *exec, lamna_error *err);

#include "runtime/stream.h"

#include "device/host.h"

bool lamna_stream_least(const lamna_plan *plan, size_t *weight_bytes, lamna_error *err) {
    lamna_segments cut;
    const bool ok = lamna_segments_cut(plan, 0, &cut, err);
    *weight_bytes = LAMNA_MIN(cut.device_bytes, plan->packed_bytes);
    lamna_segments_release(&cut);
    return ok;
}

bool lamna_stream_open(lamna_engine *engine, const lamna_plan *plan, size_t room,
                       lamna_stream **out, lamna_error *err) {
    lamna_stream *s = lamna_alloc(1, sizeof *s, err);
    bool ok = s && lamna_segments_cut(plan, room, &s->cut, err) &&
              (s->homes = lamna_alloc(plan->regions.count, sizeof *s->homes, err)) &&
              (s->parcels = lamna_alloc(s->cut.visitors.count, sizeof *s->parcels, err));
    for (size_t i = 0; ok && i < LAMNA_SLOTS; i++)
        ok = lamna_block_alloc(engine, s->cut.slot_bytes, &s->slots[i], err);
    if (!ok) lamna_stream_close(engine, s);
    *out = ok ? s : NULL;
    return ok;
}

void lamna_stream_close(lamna_engine *engine, lamna_stream *stream) {
    if (!stream) return;
    for (size_t i = 0; i < LAMNA_SLOTS; i++) lamna_block_free(engine, &stream->slots[i]);
    lamna_segments_release(&stream->cut);
    lamna_free(stream->parcels);
    lamna_free(stream->homes);
    lamna_free(stream);
}

static bool continues(const lamna_parcel *parcel, const lamna_parcel *next) {
    return parcel->to + parcel->bytes == next->to && parcel->pin == next->pin &&
           (const char *)parcel->from + parcel->bytes == next->from;
}

// Starts a segment's weights on their way. Neighbours on the host travel as one.
static bool send_for(lamna_stream *s, lamna_device *device, size_t index, lamna_error *err) {
    const lamna_segment *segment = &s->cut.segments.items[index];
    size_t count = 0;
    for (size_t i = segment->first_visitor; i < segment->end_visitor; i++) {
        const lamna_visitor *visitor = &s->cut.visitors.items[i];
        const lamna_block *home = &s->homes[visitor->region];
        const lamna_parcel parcel = {lamna_stream_seat(s, index, visitor),
                                     lamna_host_pointer(home->address), home->bytes, home->pin};
        if (!parcel.pin) {
            if (!device->backend->write(device, parcel.to, parcel.from, parcel.bytes, err))
                return false;
        } else if (count && continues(&s->parcels[count - 1], &parcel)) {
            s->parcels[count - 1].bytes += parcel.bytes;
        } else {
            s->parcels[count++] = parcel;
        }
    }
    return !device->backend->fetch || device->backend->fetch(device, s->parcels, count, err);
}

// Each fetch ends the one before it. So a segment's weights are there when it starts, and the next
// one's do not overwrite a slot that is still being read.
bool lamna_stream_run(lamna_stream *s, lamna_exec *exec, lamna_error *err) {
    lamna_device *device = exec->device;
    for (size_t i = 0; i < s->cut.segments.count; i++) {
        const lamna_segment *segment = &s->cut.segments.items[i];
        if (segment->stage != exec->program->stage) continue;
        bool ok = segment->first > 0 || send_for(s, device, i, err);
        if (segment->end < exec->program->count)
            ok = ok && send_for(s, device, i + 1, err);
        else if (device->backend->fetch)
            ok = ok && device->backend->fetch(device, NULL, 0, err);
        if (!ok || !device->backend->run(exec, segment->first, segment->end - segment->first, err))
            return false;
    }
    return true;
}

#include "compile/segments.h"

// A region that is read again more dispatches later than this would hold its slot too long.
enum { LONGEST_STAY = 2 };

typedef struct {
    unsigned stages;    // a bit for each program that reads it
    size_t first, last; // of its readers
} reading;

// Neighbouring dispatches whose weights come or stay together, such as a matrix and its bias.
typedef struct {
    size_t end, bytes;
} bundle;

typedef struct {
    const lamna_plan *plan;
    reading *readings; // by region
    lamna_segments *out;
} cutter;

static void note_readers(const cutter *c, const lamna_program *program) {
    for (size_t i = 0; i < program->count; i++)
        for (size_t j = 0; j < program->dispatches[i].operand_count; j++) {
            reading *r = &c->readings[program->dispatches[i].operands[j].region];
            *r = (reading){r->stages | 1U << program->stage, r->stages ? r->first : i, i};
        }
}

static bool can_visit(const cutter *c, const lamna_program *program, uint32_t region) {
    const reading *r = &c->readings[region];
    return c->plan->regions.items[region].kind == LAMNA_REGION_PACKED &&
           r->stages == 1U << program->stage && r->last - r->first <= LONGEST_STAY;
}

static bool repeats_an_operand(const lamna_dispatch *dispatch, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (dispatch->operands[i].region == dispatch->operands[index].region) return true;
    return false;
}

// The region that this operand is the first to read, if that can stay on the host; or 0.
static uint32_t newcomer(const cutter *c, const lamna_program *program, size_t at, size_t operand) {
    const lamna_dispatch *dispatch = &program->dispatches[at];
    const uint32_t region = dispatch->operands[operand].region;
    const bool is_new = c->readings[region].first == at && !repeats_an_operand(dispatch, operand);
    return is_new && can_visit(c, program, region) ? region : 0;
}

static bundle bundle_at(const cutter *c, const lamna_program *program, size_t first) {
    bundle b = {first + 1};
    for (size_t i = first; i < b.end; i++)
        for (size_t j = 0; j < program->dispatches[i].operand_count; j++) {
            const uint32_t region = newcomer(c, program, i, j);
            if (!region) continue;
            b.end = LAMNA_MAX(b.end, c->readings[region].last + 1);
            b.bytes += lamna_region_span(&c->plan->regions.items[region]);
        }
    return b;
}

// Returns the bytes that could stay on the host, and makes the slots hold any one bundle.
static size_t survey(const cutter *c, const lamna_program *program) {
    size_t bytes = 0;
    for (bundle b = {0}; b.end < program->count; bytes += b.bytes) {
        b = bundle_at(c, program, b.end);
        c->out->slot_bytes = LAMNA_MAX(c->out->slot_bytes, b.bytes);
    }
    return bytes;
}

static bool open_segment(lamna_segments *s, lamna_stage stage, size_t first, lamna_error *err) {
    const size_t visitors = s->visitors.count;
    return LAMNA_PUSH(s->segments, err, (lamna_segment){stage, first, first, visitors, visitors});
}

static bool admit(const cutter *c, const lamna_program *program, size_t first, size_t end,
                  size_t *filled, lamna_error *err) {
    for (size_t i = first; i < end; i++)
        for (size_t j = 0; j < program->dispatches[i].operand_count; j++) {
            const uint32_t region = newcomer(c, program, i, j);
            if (!region) continue;
            if (!LAMNA_PUSH(c->out->visitors, err, (lamna_visitor){region, *filled})) return false;
            *filled += lamna_region_span(&c->plan->regions.items[region]);
        }
    return true;
}

// Leaves that share of the program's bundles on the host, spread evenly, so that the bus and the
// chip are both busy throughout.
static bool cut(const cutter *c, const lamna_program *program, double share, lamna_error *err) {
    lamna_segments *s = c->out;
    size_t seen = 0, chosen = 0, filled = 0;
    if (program->count && !open_segment(s, program->stage, 0, err)) return false;
    for (size_t first = 0; first < program->count;) {
        const bundle b = bundle_at(c, program, first);
        seen += b.bytes;
        if ((double)chosen < share * (double)seen) {
            if (filled + b.bytes > s->slot_bytes) {
                if (!open_segment(s, program->stage, first, err)) return false;
                filled = 0;
            }
            if (!admit(c, program, first, b.end, &filled, err)) return false;
            chosen += b.bytes;
        }
        lamna_segment *segment = &s->segments.items[s->segments.count - 1];
        segment->end = first = b.end;
        segment->end_visitor = s->visitors.count;
    }
    s->host_bytes += chosen;
    return true;
}

bool lamna_segments_cut(const lamna_plan *plan, size_t room, lamna_segments *out,
                        lamna_error *err) {
    const cutter c = {plan, lamna_alloc(plan->regions.count, sizeof *c.readings, err), out};
    *out = (lamna_segments){0};
    if (!c.readings) return false;

    size_t bytes[LAMNA_STAGE_COUNT];
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++)
        note_readers(&c, &plan->programs[stage]);
    for (lamna_stage stage = LAMNA_STAGE_REQUEST; stage < LAMNA_STAGE_COUNT; stage++)
        bytes[stage] = survey(&c, &plan->programs[stage]);

    // The request program's weights go first, since they cross once for many steps.
    const size_t all = plan->packed_bytes + LAMNA_SLOTS * out->slot_bytes;
    bool ok = true;
    for (lamna_stage stage = LAMNA_STAGE_REQUEST; ok && stage < LAMNA_STAGE_COUNT; stage++) {
        const double excess = (double)(all - out->host_bytes) - (double)room;
        ok = cut(&c, &plan->programs[stage], excess / (double)LAMNA_MAX(bytes[stage], 1), err);
    }
    out->device_bytes = all - out->host_bytes;
    lamna_free(c.readings);
    return ok;
}

void lamna_segments_release(lamna_segments *segments) {
    lamna_free(segments->segments.items);
    lamna_free(segments->visitors.items);
    *segments = (lamna_segments){0};
}

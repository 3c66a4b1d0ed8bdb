// Packed weights: one store for each network, filled by the load programs of its plans.
//
// A packed region is named by the hash of the graph that makes it, so plans of every size find the
// same bytes. Its stamp says which values went in. A load runs only the dispatches that lead to a
// region whose stamp is out of date, and rewrites it in place.
//
// The regions that a plan streams are made in their slot, a segment at a time, and carried to the
// host. There they outlast the turns of other networks.
#include "base/blocks.h"
#include "base/mapping.h"
#include "base/system.h"
#include "device/host.h"
#include "runtime/originals.h"
#include "runtime/private.h"

// Between two chances to cancel.
enum { BATCH_BYTES = 512 << 20 };

typedef struct {
    lamna_block place; // a part of one of the shelf's blocks
    lamna_hash stamp;
} entry;

// The regions in one memory.
typedef struct {
    lamna_table names;
    LAMNA_LIST(entry) entries;
    LAMNA_LIST(lamna_block) blocks;
} shelf;

enum { ON_DEVICE, ON_HOST, SHELVES };

struct lamna_store {
    lamna_store *next;
    lamna_hash network;
    size_t users;
    int64_t writes; // counts the loads that changed it
    shelf shelves[SHELVES];
    lamna_originals originals;
};

static lamna_store *join(lamna_engine *engine, lamna_hash network, lamna_error *err) {
    lamna_store *store = engine->stores;
    while (store && !lamna_hash_equal(store->network, network)) store = store->next;
    if (!store) {
        store = lamna_alloc(1, sizeof *store, err);
        if (!store) return NULL;
        *store = (lamna_store){engine->stores, network};
        engine->stores = store;
    }
    store->users++;
    return store;
}

bool lamna_stores_shrink(lamna_engine *engine) {
    bool any = false;
    for (lamna_store *store = engine->stores; store; store = store->next)
        any |= lamna_originals_drop(engine, &store->originals);
    return any;
}

static void clear(lamna_engine *engine, shelf *s) {
    for (lamna_block *block = s->blocks.items; block < s->blocks.items + s->blocks.count; block++) {
        LAMNA_TALLY(engine, weight_bytes -= block->is_on_host ? 0 : block->bytes);
        lamna_block_free(engine, block);
    }
    lamna_table_release(&s->names);
    lamna_free(s->entries.items);
    lamna_free(s->blocks.items);
    *s = (shelf){0};
}

static void empty(lamna_engine *engine, lamna_store *store) {
    clear(engine, &store->shelves[ON_DEVICE]);
    lamna_originals_drop(engine, &store->originals);
    store->writes++;
}

void lamna_stores_empty(lamna_engine *engine) {
    for (lamna_store *store = engine->stores; store; store = store->next) empty(engine, store);
}

void lamna_store_leave(lamna_engine *engine, lamna_store *store) {
    if (!store || --store->users) return;
    lamna_store **link = &engine->stores;
    while (*link != store) link = &(*link)->next;
    *link = store->next;
    empty(engine, store);
    clear(engine, &store->shelves[ON_HOST]);
    lamna_free(store);
}

typedef struct {
    lamna_hash stamp; // of what the region should hold
    int shelf;        // of a packed region
    size_t entry;     // on that shelf
    size_t round;     // that makes it: 0, or for a visitor one more than its segment
    bool stale;
    bool wanted; // this round must write it, because it is stale or feeds one that is
} region_state;

typedef struct {
    lamna_host_tensor tensor; // of an upload
    lamna_dtype dtype;        // that it takes on the device
    size_t count;             // of its numbers
    bool done;
} dispatch_state;

typedef struct {
    lamna_engine *engine;
    lamna_prepared *prepared;
    const lamna_plan *plan;
    const lamna_program *program;
    const lamna_weight_source *source;
    region_state *regions;
    dispatch_state *dispatches;
    LAMNA_LIST(lamna_upload) batch;
    size_t batch_bytes;
    lamna_arena scratch;
} loading;

static bool is_packed(const loading *l, size_t region) {
    return l->plan->regions.items[region].kind == LAMNA_REGION_PACKED;
}

static bool is_changed(const lamna_host_tensor *tensor) {
    return !lamna_hash_equal(tensor->change, (lamna_hash){0});
}

// Looks every weight up, so that a bad file is refused before anything is overwritten.
static bool find_and_stamp(loading *l, lamna_error *err) {
    for (size_t i = 0; i < l->program->count; i++) {
        const lamna_dispatch *dispatch = &l->program->dispatches[i];
        lamna_host_tensor *tensor = &l->dispatches[i].tensor;
        lamna_hash inputs[2] = {{1}};
        l->dispatches[i].dtype = dispatch->result.dtype;
        l->dispatches[i].count = (size_t)lamna_shape_count(dispatch->result.layout.shape);
        *tensor = (lamna_host_tensor){dispatch->result.dtype, dispatch->data};
        if (dispatch->op == LAMNA_OP_WEIGHT) {
            if (!l->source->find)
                return lamna_fail(err, LAMNA_INVALID, "%s has no source", dispatch->name);
            if (!l->source->find(l->source->context, dispatch->name, dispatch->result.layout.shape,
                                 tensor, err))
                return false;
            inputs[0] = l->source->identity;
            inputs[1] = tensor->change;
        }
        lamna_hash *stamp = &l->regions[dispatch->result.region].stamp;
        *stamp = lamna_hash_bytes(*stamp, inputs, sizeof inputs);
        for (size_t j = 0; j < dispatch->operand_count; j++)
            *stamp = lamna_hash_bytes(*stamp, &l->regions[dispatch->operands[j].region].stamp,
                                      sizeof *stamp);
    }
    return true;
}

static bool belongs(const loading *l, size_t region, int which) {
    return is_packed(l, region) && l->regions[region].shelf == which;
}

static entry *entry_of(const loading *l, size_t region) {
    const region_state *state = &l->regions[region];
    return &l->prepared->store->shelves[state->shelf].entries.items[state->entry];
}

// One block for as many of the shelf's missing regions, from `first` on, as the device allows.
static bool add_block(loading *l, int which, size_t first, lamna_block *block, lamna_error *err) {
    shelf *s = &l->prepared->store->shelves[which];
    const lamna_region *regions = l->plan->regions.items;
    const size_t largest = l->engine->device->target.largest_block;
    size_t bytes = 0, found;
    for (size_t i = first; i < l->plan->regions.count; i++) {
        if (!belongs(l, i, which) || lamna_table_find(&s->names, regions[i].hash, &found)) continue;
        if (largest && bytes + lamna_region_span(&regions[i]) > largest) break;
        bytes += lamna_region_span(&regions[i]);
    }
    if (!(which == ON_HOST ? lamna_block_alloc_on_host : lamna_block_alloc)(l->engine, bytes, block,
                                                                            err))
        return false;
    if (!LAMNA_PUSH(s->blocks, err, *block)) {
        lamna_block_free(l->engine, block);
        return false;
    }
    LAMNA_TALLY(l->engine, weight_bytes += which == ON_HOST ? 0 : bytes);
    return true;
}

// Finds each of the shelf's regions on it, or adds it.
static bool make_room(loading *l, int which, lamna_error *err) {
    shelf *s = &l->prepared->store->shelves[which];
    lamna_block left = {0}; // of the newest block
    for (size_t i = 1; i < l->plan->regions.count; i++) {
        const lamna_region *region = &l->plan->regions.items[i];
        const size_t span = lamna_region_span(region);
        size_t found = s->entries.count;
        if (!belongs(l, i, which)) continue;
        if (!lamna_table_find(&s->names, region->hash, &found)) {
            if ((left.bytes < span && !add_block(l, which, i, &left, err)) ||
                !LAMNA_PUSH(s->entries, err,
                            (entry){{left.address, span, left.is_on_host, left.pin}}) ||
                !lamna_table_put(&s->names, region->hash, found, err))
                return false;
            left.address += span, left.bytes -= span;
        }
        l->regions[i].entry = found;
        // NOLINTBEGIN(clang-analyzer-core.NullDereference): a name is never without its entry.
        if (which == ON_HOST)
            l->prepared->stream->homes[i] = entry_of(l, i)->place;
        else
            l->prepared->regions[i] = entry_of(l, i)->place.address;
        // NOLINTEND(clang-analyzer-core.NullDereference)
    }
    return true;
}

static void seat_visitors(loading *l) {
    const lamna_stream *stream = l->prepared->stream;
    for (size_t i = 0; stream && i < stream->cut.segments.count; i++) {
        const lamna_segment *segment = &stream->cut.segments.items[i];
        for (size_t v = segment->first_visitor; v < segment->end_visitor; v++) {
            const lamna_visitor *visitor = &stream->cut.visitors.items[v];
            l->regions[visitor->region].shelf = ON_HOST;
            l->regions[visitor->region].round = i + 1;
            l->prepared->regions[visitor->region] = lamna_stream_seat(stream, i, visitor);
        }
    }
}

// Returns whether any is. A stale region loses its stamp now, so that a load which fails halfway
// leaves nothing that looks whole.
static bool find_stale(loading *l) {
    bool any = false;
    for (size_t i = 1; i < l->plan->regions.count; i++) {
        if (!is_packed(l, i)) continue;
        lamna_hash *held = &entry_of(l, i)->stamp;
        l->regions[i].stale = !lamna_hash_equal(*held, l->regions[i].stamp);
        if (l->regions[i].stale) *held = (lamna_hash){0};
        any |= l->regions[i].stale;
    }
    return any;
}

// Marks what that round must write.
static void choose(loading *l, size_t round) {
    for (region_state *r = l->regions; r < l->regions + l->plan->regions.count; r++)
        r->wanted = r->stale && r->round == round;
    for (size_t i = l->program->count; i-- > 0;) {
        const lamna_dispatch *dispatch = &l->program->dispatches[i];
        l->dispatches[i].done = !l->regions[dispatch->result.region].wanted;
        for (size_t j = 0; !l->dispatches[i].done && j < dispatch->operand_count; j++)
            if (!is_packed(l, dispatch->operands[j].region))
                l->regions[dispatch->operands[j].region].wanted = true;
    }
}

static void read_numbers(const lamna_host_tensor *tensor, void *to, lamna_dtype dtype, size_t first,
                         size_t count) {
    if (tensor->data)
        lamna_convert(to, dtype,
                      (const char *)tensor->data + lamna_dtype_bytes(tensor->dtype, first),
                      tensor->dtype, count);
    else
        tensor->make(tensor->context, to, dtype, first, count);
}

// A piece may start and end within a block, so whole batches are made and their part is kept.
static void fill_blocks(const dispatch_state *upload, char *to, size_t offset, size_t bytes) {
    enum { BATCH = 16 * LAMNA_LARGEST_BLOCK };
    const size_t batch_bytes = lamna_dtype_bytes(upload->dtype, BATCH), end = offset + bytes;
    float numbers[BATCH];
    char blocks[2 * BATCH];
    for (size_t count; offset < end; offset += count, to += count) {
        const size_t first = offset / batch_bytes * BATCH, skipped = offset % batch_bytes;
        const size_t made = LAMNA_MIN(BATCH, upload->count - first);
        count = LAMNA_MIN(batch_bytes - skipped, end - offset);
        read_numbers(&upload->tensor, numbers, LAMNA_F32, first, made);
        lamna_convert(blocks, upload->dtype, numbers, LAMNA_F32, made);
        memcpy(to, blocks + skipped, count);
    }
}

static void fill(void *context, void *to, size_t offset, size_t bytes) {
    const dispatch_state *upload = context;
    const lamna_host_tensor *tensor = &upload->tensor;
    const size_t size = lamna_dtype_size(upload->dtype);
    if (tensor->data && tensor->dtype == upload->dtype)
        memcpy(to, (const char *)tensor->data + offset, bytes);
    else if (lamna_dtype_is_quantised(upload->dtype))
        fill_blocks(upload, to, offset, bytes);
    else
        read_numbers(tensor, to, upload->dtype, offset / size, bytes / size);
}

static const lamna_dispatch *dispatch_of(const loading *l, const dispatch_state *state) {
    return &l->program->dispatches[state - l->dispatches];
}

static lamna_hash name_of(const loading *l, const dispatch_state *state) {
    return lamna_hash_text((lamna_hash){state->dtype}, dispatch_of(l, state)->name);
}

// Lets the source change a weight that has just arrived untouched.
static bool change(loading *l, const dispatch_state *state, lamna_address address,
                   lamna_error *err) {
    const lamna_dispatch *dispatch = dispatch_of(l, state);
    const lamna_type type = {state->dtype, dispatch->result.layout.shape};
    return !is_changed(&state->tensor) ||
           l->source->change(l->source->context, dispatch->name, type, address, err);
}

static void keep_originals(loading *l, size_t count) {
    lamna_original *changed = lamna_alloc(count, sizeof *changed, NULL);
    size_t kept = 0;
    for (const lamna_upload *u = l->batch.items; changed && u < l->batch.items + count; u++) {
        const dispatch_state *state = u->context;
        if (is_changed(&state->tensor))
            changed[kept++] = (lamna_original){name_of(l, state), u->to, u->bytes};
    }
    lamna_originals_keep(l->engine, &l->prepared->store->originals, changed, kept);
    lamna_free(changed);
}

// Sends the queued uploads.
static bool flush(loading *l, lamna_error *err) {
    lamna_device *device = l->engine->device;
    const size_t count = l->batch.count;
    l->batch.count = l->batch_bytes = 0;
    if (count == 0) return true;
    if (l->source->cancelled && l->source->cancelled(l->source->context))
        return lamna_fail(err, LAMNA_CANCELLED, "cancelled");
    if (!device->backend->upload(device, l->batch.items, count, err)) return false;
    for (const lamna_upload *u = l->batch.items; u < l->batch.items + count; u++)
        if (!lamna_mapping_check(((dispatch_state *)u->context)->tensor.data, err)) return false;

    keep_originals(l, count);
    for (size_t i = 0; i < count; i++)
        if (!change(l, l->batch.items[i].context, l->batch.items[i].to, err)) return false;
    return true;
}

static bool queue(loading *l, size_t index, lamna_error *err) {
    lamna_device *device = l->engine->device;
    const lamna_dispatch *dispatch = &l->program->dispatches[index];
    const lamna_operand *result = &dispatch->result;
    dispatch_state *state = &l->dispatches[index];
    const lamna_upload upload = {
        lamna_operand_address(result, l->prepared->regions),
        lamna_type_bytes((lamna_type){result->dtype, result->layout.shape}), fill, state};
    state->done = true;

    const lamna_address original =
        dispatch->op == LAMNA_OP_WEIGHT
            ? lamna_originals_find(&l->prepared->store->originals, name_of(l, state))
            : 0;
    if (original)
        return device->backend->copy(device, upload.to, original, upload.bytes, err) &&
               change(l, state, upload.to, err);
    l->batch_bytes += upload.bytes;
    return LAMNA_PUSH(l->batch, err, upload) && (l->batch_bytes < BATCH_BYTES || flush(l, err));
}

static bool bind_program(loading *l, lamna_error *err) {
    if (!lamna_arena_alloc(l->engine, l->plan->loading_bytes, &l->scratch, err)) return false;
    for (size_t i = 1; i < l->plan->regions.count; i++)
        if (l->plan->regions.items[i].stage == LAMNA_STAGE_LOAD && !is_packed(l, i))
            l->prepared->regions[i] = lamna_arena_at(&l->scratch, l->plan->regions.items[i].offset);
    return l->engine->device->backend->bind(l->prepared->execs[LAMNA_STAGE_LOAD],
                                            l->prepared->regions, err);
}

static bool run_program(loading *l, lamna_error *err) {
    lamna_exec *exec = l->prepared->execs[LAMNA_STAGE_LOAD];
    const lamna_backend *backend = exec->device->backend;
    const lamna_dispatch *dispatches = l->program->dispatches;

    // Most weights go straight to their place and wait for nothing, so they travel together.
    for (size_t i = 0; i < l->program->count; i++)
        if (!l->dispatches[i].done && lamna_dispatch_is_upload(&dispatches[i]) &&
            is_packed(l, dispatches[i].result.region) && !queue(l, i, err))
            return false;
    for (size_t i = 0; i < l->program->count; i++) {
        if (l->dispatches[i].done) continue;
        if (lamna_dispatch_is_upload(&dispatches[i])
                ? !queue(l, i, err)
                : !flush(l, err) || !backend->run(exec, i, 1, err))
            return false;
    }
    return flush(l, err) && backend->wait(exec->device, 0, err);
}

// Stamps what the round has made, once the visitors among that are on the host.
static bool shelve(loading *l, lamna_error *err) {
    lamna_device *device = l->engine->device;
    for (size_t i = 1; i < l->plan->regions.count; i++) {
        if (!is_packed(l, i) || !l->regions[i].wanted) continue;
        entry *e = entry_of(l, i);
        if (e->place.is_on_host &&
            !device->backend->read(device, lamna_host_pointer(e->place.address),
                                   l->prepared->regions[i], e->place.bytes, err))
            return false;
        e->stamp = l->regions[i].stamp;
    }
    return true;
}

static bool refresh(loading *l, lamna_error *err) {
    lamna_store *store = l->prepared->store;
    const lamna_stream *stream = l->prepared->stream;
    seat_visitors(l);
    if (!find_and_stamp(l, err) || !make_room(l, ON_DEVICE, err) || !make_room(l, ON_HOST, err))
        return false;
    if (!find_stale(l)) return true;

    if (!lamna_hash_equal(store->originals.identity, l->source->identity))
        lamna_originals_drop(l->engine, &store->originals);
    store->originals.identity = l->source->identity;
    store->writes++;
    LAMNA_TALLY(l->engine, loads++);
    if (!bind_program(l, err)) return false;
    for (size_t round = 0; round <= (stream ? stream->cut.segments.count : 0); round++) {
        choose(l, round);
        if (!run_program(l, err) || !shelve(l, err)) return false;
    }
    return true;
}

static lamna_hash state_of(const lamna_routine *routine) {
    const lamna_weight_source *source = &routine->weights;
    lamna_hash hash = lamna_hash_bytes(source->identity, &source->changes, sizeof source->changes);
    return lamna_hash_number(hash, routine->prepared->store->writes);
}

bool lamna_store_load(lamna_routine *routine, lamna_error *err) {
    lamna_prepared *prepared = routine->prepared;
    if (!prepared->store) prepared->store = join(routine->engine, prepared->network, err);
    if (!prepared->store) return false;
    if (lamna_hash_equal(prepared->loaded, state_of(routine))) return true;
    if (!routine->in_turn && !routine->engine->streaming)
        clear(routine->engine, &prepared->store->shelves[ON_HOST]);

    const double start = lamna_seconds();
    const lamna_plan *plan = prepared->plan;
    loading l = {routine->engine, prepared, plan, &plan->programs[LAMNA_STAGE_LOAD],
                 &routine->weights};
    l.regions = lamna_alloc(plan->regions.count, sizeof *l.regions, err);
    l.dispatches = lamna_alloc(l.program->count, sizeof *l.dispatches, err);
    bool ok = l.regions && l.dispatches && refresh(&l, err);
    if (ok) prepared->loaded = state_of(routine);

    lamna_arena_free(routine->engine, &l.scratch);
    lamna_free(l.batch.items);
    lamna_free(l.dispatches);
    lamna_free(l.regions);
    LAMNA_TALLY(routine->engine, load_seconds += lamna_seconds() - start);
    return ok;
}

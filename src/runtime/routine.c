// Using a routine that has been placed: its ports and its programs.
#include "runtime/private.h"

const lamna_plan *lamna_routine_plan(const lamna_routine *routine) {
    return routine->prepared->plan;
}

static bool check_placed(const lamna_routine *routine, lamna_error *err) {
    return lamna_routine_is_placed(routine) ||
           lamna_fail(err, LAMNA_INVALID, "%s must be placed before it is used",
                      routine->prepared->name);
}

bool lamna_state_create(lamna_routine *like, lamna_state *out, lamna_error *err) {
    lamna_block block;
    bool ok = lamna_block_alloc(like->engine, like->prepared->plan->state_bytes, &block, err);
    *out = (lamna_state){block.address, block.bytes};
    return ok;
}

void lamna_state_free(lamna_engine *engine, lamna_state *state) {
    lamna_block_free(engine, &(lamna_block){state->address, state->bytes});
    *state = (lamna_state){0};
}

void lamna_routine_use(lamna_routine *routine, lamna_state state) {
    routine->state = state;
}

bool lamna_routine_locate(lamna_routine *routine, const char *name, lamna_address *address,
                          size_t *bytes, lamna_error *err) {
    const lamna_prepared *prepared = routine->prepared;
    const lamna_port *port = lamna_plan_port(prepared->plan, name);
    if (!port)
        return lamna_fail(err, LAMNA_INVALID, "%s has no input or output named %s", prepared->name,
                          name);
    *address = prepared->regions[port->region];
    *bytes = lamna_type_bytes(port->type);
    return *address || check_placed(routine, err);
}

static bool locate_whole(lamna_routine *routine, const char *port, size_t bytes,
                         lamna_address *address, lamna_error *err) {
    size_t size;
    return lamna_routine_locate(routine, port, address, &size, err) &&
           (size == bytes || lamna_fail(err, LAMNA_INVALID, "%s of %s takes %zu bytes, not %zu",
                                        port, routine->prepared->name, size, bytes));
}

bool lamna_routine_write(lamna_routine *routine, const char *port, const void *data, size_t bytes,
                         lamna_error *err) {
    lamna_device *device = routine->engine->device;
    lamna_address address;
    return locate_whole(routine, port, bytes, &address, err) &&
           device->backend->write(device, address, data, bytes, err);
}

bool lamna_routine_read(lamna_routine *routine, const char *port, void *data, size_t bytes,
                        lamna_error *err) {
    lamna_device *device = routine->engine->device;
    lamna_address address;
    return locate_whole(routine, port, bytes, &address, err) &&
           device->backend->read(device, data, address, bytes, err);
}

bool lamna_routine_pass(lamna_routine *to, const char *to_port, size_t offset, lamna_routine *from,
                        const char *from_port, lamna_error *err) {
    lamna_device *device = to->engine->device;
    lamna_address target, source;
    size_t room, bytes;
    if (!lamna_routine_locate(to, to_port, &target, &room, err) ||
        !lamna_routine_locate(from, from_port, &source, &bytes, err))
        return false;
    if (offset > room || bytes > room - offset)
        return lamna_fail(err, LAMNA_INVALID, "%s of %s does not fit in %s of %s", from_port,
                          from->prepared->name, to_port, to->prepared->name);
    return device->backend->copy(device, target + offset, source, bytes, err);
}

bool lamna_routine_run(lamna_routine *routine, lamna_stage stage, lamna_error *err) {
    if (stage == LAMNA_STAGE_LOAD)
        return lamna_fail(err, LAMNA_INVALID, "the load program runs when a routine is placed");
    if (routine->in_turn && !lamna_routine_take_turn(routine, err)) return false;
    if (!check_placed(routine, err)) return false;
    lamna_exec *exec = routine->prepared->execs[stage];
    lamna_stream *stream = routine->prepared->stream;
    return !exec ||
           (stream ? lamna_stream_run(stream, exec, err)
                   : exec->device->backend->run(exec, 0, exec->program->count, err)) ||
           lamna_fail_within(err, "%s", routine->prepared->name);
}

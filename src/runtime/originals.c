#include "runtime/originals.h"

#include "runtime/private.h"

// Free memory must stay this many times what the engine's weights take.
enum { SPARE = 3 };

lamna_address lamna_originals_find(const lamna_originals *originals, lamna_hash name) {
    size_t index;
    return lamna_table_find(&originals->names, name, &index) ? originals->places.items[index] : 0;
}

void lamna_originals_keep(lamna_engine *engine, lamna_originals *originals,
                          const lamna_original *tensors, size_t count) {
    lamna_device *device = engine->device;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += lamna_round_up(tensors[i].bytes, LAMNA_ALIGNMENT);
    if (!count || !device->backend->is_gpu || engine->memory_limit || engine->streaming ||
        (device->target.largest_block && bytes > device->target.largest_block) ||
        device->backend->available(device) <
            bytes + SPARE * lamna_engine_count(engine).weight_bytes)
        return;

    lamna_block block;
    if (!lamna_block_alloc(engine, bytes, &block, NULL)) return;
    if (!LAMNA_PUSH(originals->blocks, NULL, block)) {
        lamna_block_free(engine, &block);
        return;
    }
    for (const lamna_original *t = tensors; t < tensors + count; t++) {
        if (!device->backend->copy(device, block.address, t->address, t->bytes, NULL) ||
            !LAMNA_PUSH(originals->places, NULL, block.address) ||
            !lamna_table_put(&originals->names, t->name, originals->places.count - 1, NULL))
            return;
        block.address += lamna_round_up(t->bytes, LAMNA_ALIGNMENT);
    }
}

bool lamna_originals_drop(lamna_engine *engine, lamna_originals *originals) {
    const bool any = originals->blocks.count > 0;
    for (size_t i = 0; i < originals->blocks.count; i++)
        lamna_block_free(engine, &originals->blocks.items[i]);
    lamna_free(originals->blocks.items);
    lamna_free(originals->places.items);
    lamna_table_release(&originals->names);
    *originals = (lamna_originals){originals->identity};
    return any;
}

// Keeping a job within the device's memory, or the session's limit.
#include "pipeline/job.h"

enum { LARGEST_TILE = 128, SMALLEST_TILE = 16 }; // in latents

typedef struct {
    size_t kept;           // by all the plans, throughout
    size_t weights;        // of all the networks
    size_t arena, loading; // the largest
} needs;

static needs needs_of(lamna_network *const *networks, size_t count) {
    needs all = {0};
    for (size_t i = 0; i < count; i++) {
        if (!networks[i]->routine) continue;
        const lamna_plan *plan = lamna_routine_plan(networks[i]->routine);
        size_t first = 0; // with these weights, which passes share
        while (!lamna_hash_equal(networks[first]->recipe.network, networks[i]->recipe.network))
            first++;
        all.kept += plan->kept_bytes;
        all.weights += first == i ? plan->packed_bytes : 0;
        all.arena = LAMNA_MAX(all.arena, plan->arena_bytes);
        all.loading = LAMNA_MAX(all.loading, plan->loading_bytes);
    }
    return all;
}

// In its turn, a network is loaded before its arena is made.
static bool fits_alone(const lamna_network *network, size_t kept) {
    if (!network->routine) return network->error.code != LAMNA_NO_MEMORY;
    const lamna_plan *plan = lamna_routine_plan(network->routine);
    const size_t slack = plan->packed_bytes / 16; // for the tables of the plans without weights
    return kept + plan->packed_bytes + slack + LAMNA_MAX(plan->arena_bytes, plan->loading_bytes) <=
           lamna_engine_room(network->job->engine);
}

// Returns false where there is no smaller tile.
static bool halve_tile(lamna_network *vae) {
    const int64_t *dims = vae->job->latent.dims;
    int tile = vae->tile ? vae->tile / 2 : LARGEST_TILE;
    while (tile >= LAMNA_MAX(dims[1], dims[2])) tile /= 2;
    if (tile < SMALLEST_TILE) return false;

    lamna_routine_release(vae->routine);
    vae->routine = NULL;
    vae->error = (lamna_error){0};
    vae->tile = tile;
    lamna_network_vary(vae, tile);
    return true;
}

static void tile_to_fit(lamna_network *vae, lamna_network *const *networks, size_t count) {
    const lamna_model *model = vae->job->base;
    while (!fits_alone(vae, needs_of(networks, count).kept) && halve_tile(vae))
        (void)lamna_networks_acquire(&vae, 1, NULL);
    if (vae->tile && vae->routine)
        lamna_notify(model->session, "Memory is short, so the VAE works in tiles of %d pixels.",
                     vae->tile * model->info.size_unit);
}

static void take_turns(lamna_job *job) {
    if (!job->result->in_turn && !job->base->session->ondemand)
        lamna_notify(job->base->session,
                     "Memory is short, so the device holds one network at a time.");
    job->result->in_turn = true;
}

bool lamna_networks_fit(lamna_network *const *networks, size_t count, lamna_error *err) {
    lamna_job *job = networks[0]->job;
    (void)lamna_networks_acquire(networks, count, NULL); // each keeps its own error
    for (size_t i = 0; i < count; i++) {
        if (networks[i]->part == LAMNA_PART_VAE) tile_to_fit(networks[i], networks, count);
        if (!networks[i]->routine) return lamna_error_pass(err, &networks[i]->error);
    }
    const needs all = needs_of(networks, count);
    if (job->base->session->ondemand ||
        all.kept + all.weights + all.arena + all.loading > lamna_engine_room(job->engine))
        take_turns(job);
    for (size_t i = 0; job->result->in_turn && i < count; i++) {
        const lamna_routine *routine = networks[i]->routine;
        if (!lamna_routine_check_fit(routine, all.kept - lamna_routine_plan(routine)->kept_bytes,
                                     err))
            return false;
    }
    return true;
}

bool lamna_job_place(lamna_job *job, lamna_error *err) {
    lamna_routine *routines[LAMNA_MAX_NETWORKS + 1];
    size_t count = 0;
    for (; count < job->network_count; count++) routines[count] = job->networks[count]->routine;
    if (job->origin == LAMNA_FROM_PIXELS) routines[count++] = job->before->vae.routine;

    if (!job->result->in_turn) {
        lamna_error together = {0};
        if (lamna_engine_place(job->engine, routines, count, &together)) return true;
        if (together.code != LAMNA_NO_MEMORY) return lamna_error_pass(err, &together);
        take_turns(job); // what earlier jobs left is in the way
    }
    return lamna_engine_place_in_turn(job->engine, routines, count, err);
}

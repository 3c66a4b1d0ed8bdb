// The stages that run networks. Each but `upscale` is a job, or a part of one, and so shares its
// plans and its arithmetic with lamna_generate().
#include "pipeline/script/script.h"

typedef struct {
    lamna_script_stage stage; // first, so that its handover leads here
    lua_State *L;
    lamna_script_tensor *made;
} call;

static bool create(lamna_handover *handover, lamna_type type, lamna_error *err) {
    const call *c = (const call *)handover;
    if (!lamna_tensor_make(c->L, type, NULL, &c->made->array))
        return lamna_error_pass(err, &lamna_script_of(c->L)->error);
    handover->made = c->made->array;
    return true;
}

// The host needs a mask, to lay out the canvas.
static bool fetch_mask(const lamna_array *mask, lamna_bitmap **out, lamna_error *err) {
    if (!mask) return true;
    const int64_t *dims = mask->type.shape.dims;
    *out = lamna_bitmap_create((lamna_size){(int)dims[2], (int)dims[1]}, 1, err);
    return *out && lamna_array_read(mask, (*out)->pixels, lamna_array_bytes(mask), err);
}

// Pushes what the job makes.
static int perform(lua_State *L, call *c, lamna_job_parts parts) {
    lamna_script *script = lamna_script_of(L);
    lamna_script_stage *s = &c->stage;
    c->L = L;
    c->made = lamna_tensor_push_empty(L);
    s->handover.create = create;
    if (script->model->session->profile && !script->result->profile.size &&
        (parts & LAMNA_DO_DENOISE))
        parts |= LAMNA_DO_PROFILE;

    lamna_job job = {script->model, .parts = parts, .handover = &s->handover};
    lamna_bitmap *mask = NULL;
    lamna_result *result = NULL;
    bool ok = fetch_mask(s->mask, &mask, &script->error);
    s->request.mask = mask;
    ok = ok && lamna_job_perform(&job, &s->request, &script->callbacks, &result, &script->error);
    for (int phase = 0; ok && phase < LAMNA_PHASE_COUNT; phase++)
        script->result->seconds[phase] += result->seconds[phase];
    if (ok && result->profile.size)
        lamna_append(&script->result->profile, result->profile.data, result->profile.size);
    lamna_result_free(result);
    lamna_free(mask);
    return ok ? 1 : lamna_script_raise(L);
}

// Leaves only what a stage reads that does not denoise.
static void make_plain(lamna_script_stage *s) {
    lamna_request *r = &s->request;
    s->handover = (lamna_handover){0};
    s->mask = NULL;
    r->init = NULL;
    r->outpaint = (lamna_margins){0};
    r->control_count = 0;
    r->hires_scale = 0;
    r->refiner = NULL;
    r->strength = 1;
}

// The VAE reads no words.
static void read_for_vae(lua_State *L, const char *key, lamna_script_stage *s) {
    lua_settop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, 1);
    lua_setfield(L, 2, key);
    lamna_stage_read(L, 2, s);
    make_plain(s);
    s->request.prompt = s->request.negative_prompt = NULL;
    s->request.lora_count = 0;
}

static int encode_pictures(lua_State *L) {
    const lamna_model *model = lamna_script_of(L)->model;
    const int unit = model->info.size_unit;
    const lamna_array *pictures = lamna_tensor_as_pictures(L, 1, 3, "what is encoded");
    call c;
    lamna_request *r = &c.stage.request;
    read_for_vae(L, "init", &c.stage);
    r->batch_size = 1;
    lamna_stage_start_from(&c.stage, pictures);
    r->width = LAMNA_MAX(c.stage.init.width / unit, 1) * unit;
    r->height = LAMNA_MAX(c.stage.init.height / unit, 1) * unit;
    perform(L, &c, LAMNA_DO_MOMENTS);

    lamna_graph *g = lamna_compute_begin(L);
    const lamna_value moments = lamna_compute_input(L, lua_gettop(L));
    const lamna_value mean = lamna_slice(g, moments, 3, 0, model->vae.latents);
    lamna_compute_run(L, "mean", &mean, 1);
    lamna_tensor_at(L, -1, "the mean")->moments = c.made->array;
    c.made->array = NULL;
    return 1;
}

static int encode(lua_State *L) {
    if (lua_isuserdata(L, 1)) return encode_pictures(L);
    const char *prompt = luaL_optstring(L, 1, NULL);
    call c;
    lua_settop(L, 2);
    lamna_stage_read(L, 2, &c.stage);
    make_plain(&c.stage);
    if (prompt) c.stage.request.prompt = prompt;
    return perform(L, &c, LAMNA_DO_TEXT);
}

static int decode(lua_State *L) {
    const lamna_array *latent = lamna_tensor_as(L, 1, LAMNA_F32, "the latent");
    call c;
    read_for_vae(L, "latent", &c.stage);
    c.stage.handover.latent = latent;
    return perform(L, &c, LAMNA_DO_DECODE);
}

static int draw(lua_State *L, lamna_job_parts parts) {
    call c;
    lua_settop(L, 1);
    lamna_stage_read(L, 1, &c.stage);
    return perform(L, &c, parts);
}

static int denoise(lua_State *L) {
    return draw(L, LAMNA_DO_DENOISE);
}

static int generate(lua_State *L) {
    return draw(L, LAMNA_DO_PICTURES);
}

static bool enlarge_each(lamna_engine *engine, const lamna_network *network,
                         const lamna_array *from, const lamna_array *to, lamna_error *err) {
    lamna_device *device = lamna_engine_device(engine);
    lamna_routine *routine = network->routine;
    lamna_address picture, pixels;
    size_t small, large;
    bool ok = lamna_engine_place(engine, &routine, 1, err) &&
              lamna_routine_locate(routine, "picture", &picture, &small, err) &&
              lamna_routine_locate(routine, "pixels", &pixels, &large, err);
    for (size_t i = 0; ok && i < (size_t)from->type.shape.dims[0]; i++)
        ok = lamna_may_go_on(&network->job->callbacks, err) &&
             device->backend->copy(device, picture, lamna_array_item(from, i), small, err) &&
             lamna_routine_run(routine, LAMNA_STAGE_STEP, err) &&
             device->backend->copy(device, lamna_array_item(to, i), pixels, large, err) &&
             lamna_check_rows(network, (int)to->type.shape.dims[1], "the upscaler", err);
    return ok;
}

static bool enlarge(lua_State *L, const lamna_upscaler *upscaler, const lamna_array *from,
                    lamna_array **to) {
    lamna_script *script = lamna_script_of(L);
    const lamna_session *session = script->model->session;
    const int64_t *dims = from->type.shape.dims, scale = lamna_upscaler_scale(upscaler);
    const lamna_type type = {LAMNA_U8, LAMNA_SHAPE(dims[0], dims[1] * scale, dims[2] * scale, 3)};
    lamna_enlargement context;
    const lamna_recipe recipe =
        lamna_upscaler_recipe(upscaler, (lamna_size){(int)dims[2], (int)dims[1]}, &context);
    lamna_network network = {&(lamna_job){.callbacks = script->callbacks}, .dtype = session->dtype};
    if (!lamna_tensor_make(L, type, NULL, to) ||
        !lamna_engine_acquire(session->engine, &recipe, &network.routine, &script->error))
        return false;
    lamna_engine_enter(session->engine);
    bool ok = enlarge_each(session->engine, &network, from, *to, &script->error);
    lamna_engine_leave(session->engine);
    lamna_routine_release(network.routine);
    return ok;
}

static int upscale(lua_State *L) {
    lamna_script *script = lamna_script_of(L);
    const lamna_array *pictures = lamna_tensor_as_pictures(L, 1, 3, "what is enlarged");
    const char *path = lamna_esrgan_of(L);
    lamna_script_tensor *made = lamna_tensor_push_empty(L);
    lamna_upscaler *upscaler;
    bool ok = lamna_upscaler_open(script->model->session, path, &upscaler, &script->error) &&
              enlarge(L, upscaler, pictures, &made->array);
    lamna_upscaler_close(upscaler);
    return ok ? 1 : lamna_script_raise(L);
}

void lamna_stages_introduce(lua_State *L) {
    static const luaL_Reg stages[] = {{"encode", encode},   {"denoise", denoise},
                                      {"decode", decode},   {"generate", generate},
                                      {"upscale", upscale}, {0}};
    lua_pushglobaltable(L);
    luaL_setfuncs(L, stages, 0);
    lua_pop(L, 1);
}

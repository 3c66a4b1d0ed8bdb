// From the request to the table `job`, and from that table and a stage's own back to a request.
// No setting names a file: those stay as the request has them.
#include "pipeline/script/script.h"

#include <strings.h>

typedef enum { TEXT, WHOLE, NUMBER, SEED, CHOICE } field_type;

typedef struct {
    const char *key;
    size_t place;
    field_type type;
    const char *const *choices;
} field;

static const char *const areas[] = {"resized", "whole", "masked", NULL};
static const char *const hints[] = {"given", "canny", "scribble", NULL};
static const char *const modes[] = {"balanced", "prompt", "controlnet", NULL};
static const char *const upscalers[] = {"latent", "resample", "esrgan", NULL};
enum { LATENT, RESAMPLE, ESRGAN };

#define REQUEST(key) #key, offsetof(lamna_request, key)
#define CONTROL(key) #key, offsetof(lamna_control, key)

static const field request_fields[] = {
    {REQUEST(prompt), TEXT},
    {REQUEST(negative_prompt), TEXT},
    {REQUEST(width), WHOLE},
    {REQUEST(height), WHOLE},
    {REQUEST(steps), WHOLE},
    {REQUEST(batch_size), WHOLE},
    {REQUEST(guidance), NUMBER},
    {REQUEST(seed), SEED},
    {REQUEST(scheduler), TEXT},
    {REQUEST(guidance_rescale), NUMBER},
    {REQUEST(clip_skip), WHOLE},
    {REQUEST(variation_strength), NUMBER},
    {REQUEST(variation_seed), SEED},
    {REQUEST(strength), NUMBER},
    {REQUEST(resample), CHOICE, lamna_filter_names},
    {REQUEST(mask_blur), NUMBER},
    {REQUEST(area), CHOICE, areas},
    {REQUEST(mask_padding), WHOLE},
    {REQUEST(hires_scale), NUMBER},
    {REQUEST(hires_strength), NUMBER},
    {REQUEST(hires_steps), WHOLE},
    {REQUEST(refiner_start), NUMBER},
    {REQUEST(noise_level), WHOLE},
    {0},
};
#define REQUEST_EXTRAS "text latent init mask outpaint controls hires_upscaler refiner"

static const field control_fields[] = {
    {CONTROL(weight), NUMBER},      {CONTROL(start), NUMBER},
    {CONTROL(end), NUMBER},         {CONTROL(mode), CHOICE, modes},
    {CONTROL(hint), CHOICE, hints}, {CONTROL(low), NUMBER},
    {CONTROL(high), NUMBER},        {0},
};
#define CONTROL_EXTRAS "model image"

// The request, to Lua.

static void push_choice(lua_State *L, const field *f, int value) {
    int count = 0;
    while (f->choices[count]) count++;
    if (value < 0 || value >= count) luaL_error(L, "there is no %s number %d", f->key, value);
    lua_pushstring(L, f->choices[value]);
}

static void push_fields(lua_State *L, const field *fields, const void *from) {
    lua_newtable(L);
    for (const field *f = fields; f->key; f++) {
        const void *at = (const char *)from + f->place;
        switch (f->type) {
        case TEXT:
            lua_pushstring(L, *(const char *const *)at ? *(const char *const *)at : "");
            break;
        case WHOLE: lua_pushinteger(L, *(const int *)at); break;
        case NUMBER: lua_pushnumber(L, *(const double *)at); break;
        case SEED: lua_pushinteger(L, (lua_Integer)(*(const uint64_t *)at)); break;
        case CHOICE: push_choice(L, f, *(const int *)at); break;
        }
        lua_setfield(L, -2, f->key);
    }
}

static void set_picture(lua_State *L, const char *key, const lamna_bitmap *b, int channels) {
    if (!lamna_bitmap_check(b, channels, key, &lamna_script_of(L)->error)) lamna_script_raise(L);
    lamna_tensor_push(L, (lamna_type){LAMNA_U8, LAMNA_SHAPE(1, b->height, b->width, channels)},
                      b->pixels);
    lua_setfield(L, -2, key);
}

static lamna_control control_at(lua_State *L, size_t index) {
    lamna_script *script = lamna_script_of(L);
    lamna_control control;
    if (!lamna_control_read(&script->request, index, &control, &script->error))
        lamna_script_raise(L);
    control.struct_size = sizeof control;
    return control;
}

static int upscaler_of(const lamna_request *r) {
    const char *name = lamna_text_given(r->hires_upscaler) ? r->hires_upscaler : upscalers[LATENT];
    int kind = LATENT;
    while (kind < ESRGAN && strcasecmp(name, upscalers[kind]) != 0) kind++;
    return kind;
}

const char *lamna_esrgan_of(lua_State *L) {
    const lamna_request *r = &lamna_script_of(L)->request;
    if (upscaler_of(r) != ESRGAN)
        luaL_error(L, "the job has no ESRGAN; give it one with --hires-upscaler");
    return r->hires_upscaler;
}

void lamna_job_table_introduce(lua_State *L) {
    const lamna_request *r = &lamna_script_of(L)->request;
    push_fields(L, request_fields, r);
    if (r->init) set_picture(L, "init", r->init, 3);
    if (r->mask) set_picture(L, "mask", r->mask, 1);
    lua_pushstring(L, upscalers[upscaler_of(r)]);
    lua_setfield(L, -2, "hires_upscaler");
    lua_pushboolean(L, lamna_text_given(r->refiner));
    lua_setfield(L, -2, "refiner");

    const int sides[] = {r->outpaint.left, r->outpaint.top, r->outpaint.right, r->outpaint.bottom};
    lua_newtable(L);
    for (size_t i = 0; i < LAMNA_COUNT(sides); i++) {
        lua_pushinteger(L, sides[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "outpaint");

    lua_newtable(L);
    for (size_t i = 0; i < r->control_count; i++) {
        const lamna_control control = control_at(L, i);
        push_fields(L, control_fields, &control);
        set_picture(L, "image", control.image, 3);
        lua_pushinteger(L, (lua_Integer)i + 1);
        lua_setfield(L, -2, "model");
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "controls");
    lua_setglobal(L, "job");
}

// And back.

static void read_seed(lua_State *L, int table, const char *key, uint64_t *out) {
    int is_whole = true;
    if (!lamna_field_push(L, table, key)) return;
    *out = (uint64_t)lua_tointegerx(L, -1, &is_whole);
    if (!is_whole) luaL_error(L, "%s must be a whole number", key);
    lua_pop(L, 1);
}

// What is absent stays as it was.
static void read_fields(lua_State *L, int table, const field *fields, const char *extras,
                        void *to) {
    lua_pushstring(L, extras);
    for (const field *f = fields; f->key; f++) {
        lua_pushfstring(L, " %s", f->key);
        lua_concat(L, 2);
    }
    lamna_fields_check(L, table, lua_tostring(L, -1));
    lua_pop(L, 1);

    for (const field *f = fields; f->key; f++) {
        void *at = (char *)to + f->place;
        switch (f->type) {
        case TEXT: lamna_field_text(L, table, f->key, at); break;
        case WHOLE: lamna_field_int(L, table, f->key, at); break;
        case NUMBER: lamna_field_number(L, table, f->key, at); break;
        case SEED: read_seed(L, table, f->key, at); break;
        case CHOICE: lamna_field_choice(L, table, f->key, f->choices, at); break;
        }
    }
}

// The picture stays on the stack.
static const lamna_array *read_pictures(lua_State *L, int table, const char *key, int channels,
                                        bool only_one) {
    if (!lamna_field_push(L, table, key)) return NULL;
    const lamna_array *array = lamna_tensor_as_pictures(L, lua_gettop(L), channels, key);
    if (only_one && array->type.shape.dims[0] > 1)
        luaL_error(L, "%s must be one picture, which serves the whole batch", key);
    return array;
}

// It gives a request the size of pixels that stay on the device.
static lamna_bitmap outline(const lamna_array *pictures) {
    static uint8_t unread;
    const int64_t *dims = pictures->type.shape.dims;
    return (lamna_bitmap){(int)dims[2], (int)dims[1], (int)dims[3], &unread};
}

static void read_controls(lua_State *L, int table, lamna_script_stage *s) {
    lamna_request *r = &s->request;
    const size_t known = r->control_count;
    r->controls = s->controls;
    r->control_count = 0;
    if (!lamna_field_push(L, table, "controls")) return;
    const int list = lua_gettop(L);
    if (!lua_istable(L, list) || lua_rawlen(L, list) > LAMNA_MAX_CONTROLS)
        luaL_error(L, "controls must be a list of at most %d tables", LAMNA_MAX_CONTROLS);

    for (size_t i = 0; i < lua_rawlen(L, list); i++, r->control_count++) {
        int model = (int)i + 1;
        if (lua_rawgeti(L, list, model) != LUA_TTABLE)
            luaL_error(L, "controls must be a list of tables");
        const int entry = lua_gettop(L);
        lamna_field_int(L, entry, "model", &model);
        if (model < 1 || (size_t)model > known)
            luaL_error(L, "the job has no ControlNet %d; give it one with --control", model);
        s->controls[i] = control_at(L, (size_t)model - 1);
        read_fields(L, entry, control_fields, CONTROL_EXTRAS, &s->controls[i]);
        s->handover.controls[i] = read_pictures(L, entry, "image", 3, true);
        if (!s->handover.controls[i]) continue;
        s->pictures[i] = outline(s->handover.controls[i]);
        s->controls[i].image = &s->pictures[i];
    }
}

static void read_networks(lua_State *L, int table, lamna_request *r) {
    int upscaler = LATENT;
    lamna_field_choice(L, table, "hires_upscaler", upscalers, &upscaler);
    r->hires_upscaler = upscaler == ESRGAN ? lamna_esrgan_of(L) : upscalers[upscaler];

    if (!lamna_field_push(L, table, "refiner"))
        r->refiner = NULL;
    else if (!lamna_text_given(r->refiner))
        luaL_error(L, "the job has no refiner; give it one with --refiner");
}

void lamna_stage_start_from(lamna_script_stage *s, const lamna_array *pictures) {
    s->handover.init = pictures;
    s->init = outline(pictures);
    s->request.init = &s->init;
    if (pictures->type.shape.dims[0] > 1) s->request.batch_size = (int)pictures->type.shape.dims[0];
}

static void read_init(lua_State *L, int table, lamna_script_stage *s) {
    const lamna_model_info *info = &lamna_script_of(L)->model->info;
    const int unit = info->size_unit, per_unit = info->upscales ? 1 : unit;
    lamna_request *r = &s->request;
    lamna_rectangle m = {0};
    lamna_field_sides(L, table, "outpaint", &m);
    r->outpaint = (lamna_margins){m.left, m.top, m.right, m.bottom};
    s->mask = read_pictures(L, table, "mask", 1, true);
    const lamna_array *pictures = read_pictures(L, table, "init", 3, false);
    if (!pictures) return;

    lamna_stage_start_from(s, pictures);
    const int64_t width = ((int64_t)m.left + s->init.width + m.right) / per_unit * unit;
    const int64_t height = ((int64_t)m.top + s->init.height + m.bottom) / per_unit * unit;
    if (!r->width) r->width = (int)LAMNA_MIN(LAMNA_MAX(width, unit), INT32_MAX);
    if (!r->height) r->height = (int)LAMNA_MIN(LAMNA_MAX(height, unit), INT32_MAX);
}

static void read_latent(lua_State *L, int table, lamna_script_stage *s) {
    const lamna_model *model = lamna_script_of(L)->model;
    lamna_request *r = &s->request;
    if (!lamna_field_push(L, table, "latent")) return;
    if (r->init) luaL_error(L, "a stage starts from init or from a latent, not from both");
    const lamna_array *latent = lamna_tensor_as(L, lua_gettop(L), LAMNA_F32, "the latent");
    const lamna_shape shape = latent->type.shape;
    if (shape.rank != 4 || shape.dims[3] != model->vae.latents)
        luaL_error(L, "the latent must be [count, height, width, %d], but is %s",
                   model->vae.latents, lamna_shape_text(shape).text);

    const int unit = model->info.size_unit;
    const int width = (int)LAMNA_MIN(shape.dims[2] * unit, INT32_MAX);
    const int height = (int)LAMNA_MIN(shape.dims[1] * unit, INT32_MAX);
    if (!r->width) r->width = width;
    if (!r->height) r->height = height;
    r->batch_size = (int)shape.dims[0];
    const lamna_array *moments = lamna_tensor_at(L, -1, "the latent")->moments;
    s->handover.latent = moments && r->width == width && r->height == height ? moments : latent;
}

static void copy_fields(lua_State *L, int from, int to) {
    for (lua_pushnil(L); lua_next(L, from); lua_rawset(L, to)) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
    }
}

// A stage with a start of its own has no use for what the job says about the first picture.
static void drop_first_picture(lua_State *L, int table, lamna_request *r) {
    static const char *const keys[] = {"init",  "mask",   "outpaint",   "area",
                                       "width", "height", "hires_scale"};
    for (size_t i = 0; i < LAMNA_COUNT(keys); i++) {
        lua_pushnil(L);
        lua_setfield(L, table, keys[i]);
    }
    r->width = r->height = 0;
    r->hires_scale = 0;
    r->area = LAMNA_AREA_WHOLE;
}

void lamna_stage_read(lua_State *L, int index, lamna_script_stage *s) {
    *s = (lamna_script_stage){.request = lamna_script_of(L)->request};
    lamna_request *r = &s->request;
    r->init = r->mask = NULL;
    r->script = NULL;
    const bool has_own = !lua_isnil(L, index);
    if (has_own) luaL_checktype(L, index, LUA_TTABLE);
    luaL_checkstack(L, 4 * LAMNA_MAX_CONTROLS + LUA_MINSTACK, NULL);

    lua_newtable(L);
    const int table = lua_gettop(L);
    if (lua_getglobal(L, "job") != LUA_TTABLE) luaL_error(L, "job must stay a table");
    copy_fields(L, table + 1, table);
    if (has_own && (lamna_field_push(L, index, "init") || lamna_field_push(L, index, "latent")))
        drop_first_picture(L, table, r);
    if (has_own) copy_fields(L, index, table);

    read_fields(L, table, request_fields, REQUEST_EXTRAS, r);
    read_networks(L, table, r);
    read_controls(L, table, s);
    read_init(L, table, s);
    read_latent(L, table, s);
    if (lamna_field_push(L, table, "text"))
        s->handover.text = lamna_tensor_as(L, lua_gettop(L),
                                           lamna_script_of(L)->model->session->dtype, "the text");
}

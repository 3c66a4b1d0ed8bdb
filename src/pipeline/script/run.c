// A script's life: its source, its run, its errors and its pictures.
#include "pipeline/script/run.h"

#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "base/unicode.h"
#include "pipeline/script/script.h"

#include <stdio.h>

#define HELPERS "lamna" // the name of their chunk

enum { MOST_SOURCE = 1 << 20, MOST_PICTURES = 256 };

extern const char lamna_lua_helpers[], lamna_lua_blend[], lamna_lua_tiles[];

static const struct {
    const char *name, *source;
} examples[] = {{"blend", lamna_lua_blend}, {"tiles", lamna_lua_tiles}};

const char *lamna_script_example(size_t index) {
    return index < LAMNA_COUNT(examples) ? examples[index].name : NULL;
}

const char *lamna_script_example_source(size_t index) {
    return index < LAMNA_COUNT(examples) ? examples[index].source : NULL;
}

typedef struct {
    lamna_buffer text;
    char chunk[LUA_IDSIZE]; // "=NAME", which Lua's messages give as NAME
} source;

static bool read_source(const char *name, source *out, lamna_error *err) {
    const char *slash = strrchr(name, '/');
    snprintf(out->chunk, sizeof out->chunk, "=%s", slash ? slash + 1 : name);
    for (size_t i = 0; i < LAMNA_COUNT(examples); i++)
        if (strcmp(name, examples[i].name) == 0) {
            lamna_print(&out->text, "%s", examples[i].source);
            return lamna_buffer_check(&out->text, err);
        }

    lamna_buffer file = {0};
    bool ok = lamna_file_read(name, MOST_SOURCE, &file, err);
    if (ok && file.size && *file.data == *LUA_SIGNATURE)
        ok = lamna_fail(err, LAMNA_UNSUPPORTED, "%s is compiled Lua; use its source", name);
    ok = ok && (lamna_decode_text(file.data, file.size, &out->text, err) ||
                lamna_fail_within(err, "%s", name));
    lamna_buffer_release(&file);
    return ok;
}

static int call_upvalue(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

// A tail call to a Lua function erases its caller from the stack, but one to a C function does not.
static int export(lua_State *L) {
    lua_pushcclosure(L, call_upvalue, 1);
    return 1;
}

static void load(lua_State *L, const char *text, size_t size, const char *chunk) {
    if (luaL_loadbufferx(L, text, size, chunk, "t") != LUA_OK) lua_error(L);
}

// Spreads out the lists among the values from `first` on, and returns where the pictures start.
static int gather_pictures(lua_State *L, int first) {
    const int end = lua_gettop(L);
    int64_t count = 0;
    for (int i = first; i <= end; i++) {
        const bool is_list = lua_istable(L, i);
        for (lua_Unsigned item = 1; item <= (is_list ? lua_rawlen(L, i) : 1); item++) {
            luaL_checkstack(L, LUA_MINSTACK, NULL);
            if (is_list)
                lua_rawgeti(L, i, (lua_Integer)item);
            else
                lua_pushvalue(L, i);
            count += lamna_tensor_as_pictures(L, lua_gettop(L), 3, "what a script returns")
                         ->type.shape.dims[0];
            if (count > MOST_PICTURES)
                luaL_error(L, "a script returns at most %d pictures", MOST_PICTURES);
        }
    }
    if (count == 0) luaL_error(L, "it returned no picture; end it with: return generate()");
    lamna_script_of(L)->result->count = (size_t)count;
    return end + 1;
}

static bool fetch_pictures(lua_State *L, int first) {
    lamna_script *script = lamna_script_of(L);
    lamna_result *result = script->result;
    size_t bytes = 0, index = 0;
    for (int i = first; i <= lua_gettop(L); i++)
        bytes += lamna_array_bytes(lamna_tensor_at(L, i, "a picture")->array);
    if (bytes > LAMNA_SCRIPT_TENSOR_BYTES)
        return lamna_fail(&script->error, LAMNA_NO_MEMORY, "its pictures are over %zu GiB together",
                          LAMNA_SCRIPT_TENSOR_BYTES >> 30);
    result->pictures = lamna_alloc(result->count, sizeof *result->pictures, &script->error);
    uint8_t *pixels = result->pixels = lamna_alloc(bytes, 1, &script->error);
    if (!result->pictures || !pixels) return false;

    for (int i = first; i <= lua_gettop(L); i++) {
        const lamna_array *array = lamna_tensor_at(L, i, "a picture")->array;
        const int64_t *dims = array->type.shape.dims;
        if (!lamna_array_read(array, pixels, lamna_array_bytes(array), &script->error))
            return false;
        for (int64_t n = 0; n < dims[0]; n++, index++, pixels += dims[1] * dims[2] * 3) {
            const lamna_seeds seeds = lamna_seeds_at(lamna_request_seeds(&script->request), index);
            result->pictures[index] = (lamna_picture){(int)dims[2], (int)dims[1], pixels,
                                                      seeds.seed, seeds.variation_seed};
        }
    }
    return true;
}

// Its argument is the source.
static int run_script(lua_State *L) {
    const source *own = lua_touserdata(L, 1);
    const char *options = lamna_script_of(L)->request.script_options;
    lamna_sandbox_open(L);
    load(L, lamna_lua_helpers, strlen(lamna_lua_helpers), "=" HELPERS);
    lamna_tensors_introduce(L);
    lamna_stages_introduce(L);
    lamna_job_table_introduce(L);
    lua_pushstring(L, options ? options : "");
    lua_pushcfunction(L, export);
    lua_call(L, 3, 1);

    const int afterword = lua_gettop(L);
    load(L, own->text.data, own->text.size, own->chunk);
    lua_call(L, 0, LUA_MULTRET);
    if (!fetch_pictures(L, gather_pictures(L, afterword + 1))) return lamna_script_raise(L);
    lua_settop(L, afterword);
    lua_call(L, 0, 0);
    return 0;
}

// The innermost of the script's own lines that was running; or 0.
static int line_in(lua_State *thread, const source *own) {
    lua_Debug frame;
    for (int level = 0; lua_getstack(thread, level, &frame); level++)
        if (lua_getinfo(thread, "Sl", &frame) && strcmp(frame.source, own->chunk) == 0)
            return frame.currentline;
    return 0;
}

// What follows "NAME:LINE: "; or NULL.
static const char *after_place(const char *message, const char *name) {
    const char *rest = lamna_after(message, name);
    return rest && *rest == ':' ? lamna_after(rest + 1 + strspn(rest + 1, "0123456789"), ": ")
                                : NULL;
}

static bool report(lua_State *thread, int status, const source *own, lamna_error *err) {
    const lamna_script *script = lamna_script_of(thread);
    if (script->stopped) return lamna_error_pass(err, &script->error);

    const char *name = own->chunk + 1;
    const char *message = lua_type(thread, -1) == LUA_TSTRING ? lua_tostring(thread, -1)
                                                              : "it raised an error without a text";
    if (after_place(message, HELPERS)) message = after_place(message, HELPERS);
    if (status == LUA_ERRMEM)
        lamna_error_set(
            err, LAMNA_NO_MEMORY,
            "the script's tables and strings would pass its limit of %zu MiB; keep less, or keep numbers in tensors",
            LAMNA_SCRIPT_LUA_BYTES >> 20);
    else if (script->error.code && strcmp(message, script->error.message) == 0)
        lamna_error_pass(err, &script->error);
    else
        lamna_error_set(err, LAMNA_INVALID, "%s", message);

    const int line = line_in(thread, own);
    if (!after_place(message, name)) {
        if (line)
            lamna_error_prefix(err, "%s:%d", name, line);
        else
            lamna_error_prefix(err, "%s", name);
    }
    if (err) lamna_script_tidy(err->message);
    return false;
}

static int push_thread(lua_State *L) {
    lua_newthread(L);
    return 1;
}

// It runs on a thread of Lua's, whose stack an error leaves standing, even one for lack of memory.
static bool run(lamna_script *script, const source *own, lamna_error *err) {
    lua_State *L = lamna_sandbox_create(script), *thread = NULL;
    if (L) lua_pushcfunction(L, push_thread);
    if (L && lua_pcall(L, 0, 1, 0) == LUA_OK) thread = lua_tothread(L, -1);
    bool ok = thread || lamna_fail(err, LAMNA_NO_MEMORY, "out of memory");
    if (ok) {
        lua_pushcfunction(thread, run_script);
        lua_pushlightuserdata(thread, (void *)own);
        const int status = lua_resume(thread, L, 1, &(int){0});
        ok = status == LUA_OK || report(thread, status, own, err);
    }
    if (L) lua_close(L);
    lamna_graph_free(script->graph);
    return ok;
}

// Stages may use others, but the request's is the one that makes the same pictures again.
static bool name_scheduler(const lamna_script *script, lamna_error *err) {
    const lamna_request *r = &script->request;
    const lamna_schedule_request asked = {r->scheduler, r->prediction, r->steps};
    lamna_schedule schedule = {0};
    bool ok = lamna_schedule_make(script->model->scheduler, &asked, &schedule, err);
    snprintf(script->result->scheduler, sizeof script->result->scheduler, "%s", schedule.name);
    lamna_schedule_release(&schedule);
    return ok;
}

// What no stage accounts for is mostly image operations.
static void charge_the_rest(lamna_result *result) {
    double rest = lamna_seconds() - result->phase_began;
    for (int phase = 0; phase < LAMNA_PHASE_COUNT; phase++) rest -= result->seconds[phase];
    result->seconds[LAMNA_PHASE_DECODE] += rest;
}

bool lamna_script_run(lamna_model *model, const lamna_request *request,
                      const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err) {
    lamna_script script = {model, *request, .result = lamna_alloc(1, sizeof **out, err)};
    source own = {0};
    if (script.result) script.result->phase_began = lamna_seconds();
    script.request.struct_size = sizeof script.request;
    script.request.batch_size += !request->batch_size;
    bool ok = script.result &&
              lamna_struct_read(&script.callbacks, sizeof script.callbacks, callbacks, err);
    script.callbacks.struct_size = sizeof script.callbacks;
    ok = ok && read_source(request->script, &own, err) && name_scheduler(&script, err) &&
         run(&script, &own, err) && lamna_buffer_check(&script.result->profile, err);
    lamna_buffer_release(&own.text);
    if (ok)
        charge_the_rest(script.result);
    else
        lamna_result_free(script.result);
    *out = ok ? script.result : NULL;
    return ok;
}

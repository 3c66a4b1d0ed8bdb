// Device arrays as Lua values, and running small graphs on them.
#include "pipeline/script/script.h"
#include "pipeline/submit.h"

#define METATABLE "tensor"

// A small array counts as this much, since a device has only so many allocations.
enum { LEAST_BYTES = 512 << 10, UNSWEPT_BYTES = 16 << 20, MOST_RESULTS = 3 };

static size_t charge(lamna_type type) {
    return LAMNA_MAX(lamna_type_bytes(type), (size_t)LEAST_BYTES);
}

static void release(lamna_script *script, lamna_array *array) {
    if (array) script->tensor_bytes -= charge(array->type);
    lamna_array_free(array);
}

static int collect(lua_State *L) {
    const lamna_script_tensor *tensor = lua_touserdata(L, 1);
    release(lamna_script_of(L), tensor->array);
    release(lamna_script_of(L), tensor->moments);
    return 0;
}

lamna_script_tensor *lamna_tensor_push_empty(lua_State *L) {
    lamna_script_tensor *tensor = lua_newuserdatauv(L, sizeof *tensor, 0);
    *tensor = (lamna_script_tensor){0};
    luaL_setmetatable(L, METATABLE);
    return tensor;
}

// Lua cannot see what a tensor weighs, so it is told when to look for dead ones.
bool lamna_tensor_make(lua_State *L, lamna_type type, const void *data, lamna_array **out) {
    lamna_script *script = lamna_script_of(L);
    const lamna_array_type exported = lamna_type_export(type);
    if (!lamna_type_import(exported, &type, &script->error)) return false;
    if (script->tensor_bytes + charge(type) >
        LAMNA_MIN(script->swept_bytes + UNSWEPT_BYTES, LAMNA_SCRIPT_TENSOR_BYTES)) {
        lua_gc(L, LUA_GCCOLLECT);
        script->swept_bytes = script->tensor_bytes;
    }
    if (script->tensor_bytes + charge(type) > LAMNA_SCRIPT_TENSOR_BYTES)
        return lamna_fail(
            &script->error, LAMNA_NO_MEMORY,
            "the script's tensors would pass its limit of %zu GiB, or of %zu at once; keep fewer or smaller ones",
            LAMNA_SCRIPT_TENSOR_BYTES >> 30, LAMNA_SCRIPT_TENSOR_BYTES / LEAST_BYTES);
    if (!lamna_array_create(script->model->session, exported, data, out, &script->error))
        return false;
    script->tensor_bytes += charge(type);
    return true;
}

void lamna_tensor_push(lua_State *L, lamna_type type, const void *data) {
    if (!lamna_tensor_make(L, type, data, &lamna_tensor_push_empty(L)->array))
        lamna_script_raise(L);
}

lamna_script_tensor *lamna_tensor_at(lua_State *L, int index, const char *what) {
    if (!luaL_testudata(L, index, METATABLE))
        luaL_error(L, "%s must be a tensor, not %s", what, luaL_typename(L, index));
    return lua_touserdata(L, index);
}

const lamna_array *lamna_tensor_as(lua_State *L, int index, lamna_dtype dtype, const char *what) {
    if (lamna_tensor_at(L, index, what)->array->type.dtype != dtype) {
        lamna_graph *g = lamna_compute_begin(L);
        const lamna_value x = lamna_cast(g, lamna_compute_input(L, index), dtype);
        lamna_compute_run(L, "convert", &x, 1);
        lua_replace(L, index);
    }
    return lamna_tensor_at(L, index, what)->array;
}

const lamna_array *lamna_tensor_as_pictures(lua_State *L, int index, int channels,
                                            const char *what) {
    const lamna_shape shape = lamna_tensor_at(L, index, what)->array->type.shape;
    if (shape.rank != 4 || shape.dims[3] != channels)
        luaL_error(L, "%s must be [count, height, width, %d], but is %s%s", what, channels,
                   lamna_shape_text(shape).text,
                   shape.rank == 4 && shape.dims[3] == 4 ? "; decode a latent first" : "");
    return lamna_tensor_as(L, index, LAMNA_U8, what);
}

// Computations.

lamna_graph *lamna_compute_begin(lua_State *L) {
    lamna_script *script = lamna_script_of(L);
    lamna_graph_free(script->graph);
    script->input_count = 0;
    script->graph = lamna_graph_create(&script->error);
    if (!script->graph) lamna_script_raise(L);
    return script->graph;
}

// A number is an input too, so that another value needs no other plan.
lamna_value lamna_compute_input(lua_State *L, int index) {
    lamna_script *script = lamna_script_of(L);
    if (lua_type(L, index) == LUA_TNUMBER) {
        lamna_tensor_push(L, (lamna_type){LAMNA_F32}, &(float){(float)lua_tonumber(L, index)});
        lua_replace(L, index);
    }
    const lamna_array *array = lamna_tensor_at(L, index, "an operand")->array;
    script->inputs[script->input_count] = array;
    return lamna_numbered_input(script->graph, script->input_count++, array->type);
}

static bool submit(lamna_script *script, const lamna_recipe *recipe, lamna_array *const *outputs,
                   size_t count) {
    lamna_executable plan = {script->model->session, .input_count = script->input_count};
    lamna_run *run = NULL;
    lamna_error *err = &script->error;
    bool ok = lamna_engine_acquire(plan.session->engine, recipe, &plan.routine, err) &&
              lamna_submit(&plan, script->inputs, plan.input_count, outputs, count, &run, err) &&
              lamna_run_wait(run, err);
    lamna_run_free(run);
    lamna_routine_release(plan.routine);
    return ok;
}

int lamna_compute_run(lua_State *L, const char *name, const lamna_value *results, size_t count) {
    lamna_script *script = lamna_script_of(L);
    lamna_graph *g = script->graph;
    lamna_recipe recipe = {name, lamna_hash_text((lamna_hash){0}, "script"), .graph = g,
                           .lends_ports = true};
    for (size_t i = 0; i < count; i++) lamna_numbered_output(g, i, results[i]);
    if (!lamna_graph_check(g, &script->error)) return lamna_script_raise(L);

    lamna_array *outputs[MOST_RESULTS];
    for (size_t i = 0; i < count; i++) {
        const lamna_node *node = lamna_node_of(g, results[i]);
        recipe.variant = lamna_hash_bytes(recipe.variant, &node->hash, sizeof node->hash);
        lamna_tensor_push(L, node->type, NULL);
        outputs[i] = lamna_tensor_at(L, -1, name)->array;
    }
    return submit(script, &recipe, outputs, count) ? (int)count : lamna_script_raise(L);
}

// Properties.

static int describe(lua_State *L) {
    const lamna_type type = lamna_tensor_at(L, 1, "it")->array->type;
    lua_pushfstring(L, "%s%s", lamna_dtype_name(type.dtype), lamna_shape_text(type.shape).text);
    return 1;
}

// Its upvalue is the table of methods.
static int look_up(lua_State *L) {
    static const char *const axes[] = {"count", "height", "width", "channels"};
    const lamna_type type = lamna_tensor_at(L, 1, "it")->array->type;
    const char *key = luaL_checkstring(L, 2);
    for (int i = 0; i < type.shape.rank && type.shape.rank == LAMNA_COUNT(axes); i++)
        if (strcmp(key, axes[i]) == 0) return lua_pushinteger(L, type.shape.dims[i]), 1;

    if (strcmp(key, "type") == 0) {
        lua_pushstring(L, lamna_dtype_name(type.dtype));
    } else if (strcmp(key, "shape") == 0) {
        lua_newtable(L);
        for (int i = 0; i < type.shape.rank; i++) {
            lua_pushinteger(L, type.shape.dims[i]);
            lua_rawseti(L, -2, i + 1);
        }
    } else if (lua_getfield(L, lua_upvalueindex(1), key) == LUA_TNIL) {
        luaL_error(L, "a tensor %s has no \"%s\"", luaL_tolstring(L, 1, NULL), key);
    }
    return 1;
}

void lamna_tensors_introduce(lua_State *L) {
    static const luaL_Reg events[] = {
        {"__gc", collect}, {"__tostring", describe}, {"__index", look_up}, {0}};
    lua_newtable(L);
    lamna_operations_introduce(L);
    luaL_newmetatable(L, METATABLE);
    lua_pushvalue(L, -2);
    luaL_setfuncs(L, events, 1);
    lamna_arithmetic_introduce(L);
    lua_pop(L, 1);
}

// Making tensors, rearranging them, and arithmetic on them. Axes and indices count from 1.
#include "pipeline/script/script.h"

// Its upvalue is a lamna_fn. Lua gives a unary operator its operand twice.
static int apply(lua_State *L) {
    const lamna_fn fn = (lamna_fn)lua_tointeger(L, lua_upvalueindex(1));
    lamna_graph *g = lamna_compute_begin(L);
    lamna_value x = lamna_cast(g, lamna_compute_input(L, 1), LAMNA_F32);
    x = lamna_fn_arity(fn) == 1
            ? lamna_unary(g, fn, x)
            : lamna_binary(g, fn, x, lamna_cast(g, lamna_compute_input(L, 2), LAMNA_F32));
    return lamna_compute_run(L, lamna_fn_name(fn), &x, 1);
}

static int small_integer(lua_State *L, int index) {
    const lua_Integer number = luaL_checkinteger(L, index);
    luaL_argcheck(L, number >= 1 && number <= INT32_MAX, index, "not from 1 to 2^31 - 1");
    return (int)number;
}

// From the arguments at `first` and after.
static lamna_shape shape_from(lua_State *L, int first) {
    lamna_array_type given = {.rank = lua_gettop(L) - first + 1};
    lamna_type type;
    for (int i = 0; i < LAMNA_MIN(given.rank, (int)LAMNA_COUNT(given.dims)); i++)
        given.dims[i] = small_integer(L, first + i);
    if (!lamna_type_import(given, &type, &lamna_script_of(L)->error)) lamna_script_raise(L);
    return type.shape;
}

static int run_one(lua_State *L, const char *name, lamna_value x) {
    return lamna_compute_run(L, name, &x, 1);
}

// tensor(list, dims...): the list is repeated over the leading axes where it does not fill them.
static int create(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const int64_t count = (int64_t)LAMNA_MIN(lua_rawlen(L, 1), (lua_Unsigned)INT32_MAX);
    const lamna_shape shape = lua_gettop(L) > 1 ? shape_from(L, 2) : LAMNA_SHAPE(count);
    const int64_t all = lamna_shape_count(shape);
    if (count == 0 || all % count)
        return luaL_error(L, "%I numbers do not fill %s", (lua_Integer)count,
                          lamna_shape_text(shape).text);

    float *numbers = lua_newuserdatauv(L, (size_t)count * sizeof *numbers, 0);
    for (int64_t i = 0; i < count; i++, lua_pop(L, 1)) {
        luaL_argcheck(L, lua_rawgeti(L, 1, i + 1) == LUA_TNUMBER, 1, "not a list of numbers");
        numbers[i] = (float)lua_tonumber(L, -1);
    }
    lamna_tensor_push(L, (lamna_type){LAMNA_F32, count == all ? shape : LAMNA_SHAPE(count)},
                      numbers);
    if (count == all) return 1;
    lamna_graph *g = lamna_compute_begin(L);
    const lamna_value row = lamna_compute_input(L, lua_gettop(L));
    const lamna_value rows = lamna_broadcast(g, row, LAMNA_SHAPE(all / count, count));
    return run_one(L, "repeat", lamna_reshape(g, rows, shape));
}

static int read_numbers(lua_State *L) {
    const lamna_array *array = lamna_tensor_as(L, 1, LAMNA_F32, "it");
    const size_t bytes = lamna_array_bytes(array);
    float *numbers = lua_newuserdatauv(L, bytes, 0);
    if (!lamna_array_read(array, numbers, bytes, &lamna_script_of(L)->error))
        return lamna_script_raise(L);
    lua_createtable(L, (int)(bytes / sizeof *numbers), 0);
    for (size_t i = 0; i < bytes / sizeof *numbers; i++) {
        lua_pushnumber(L, numbers[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

static int convert(lua_State *L) {
    static const char *const names[] = {"f32", "u8", "i32", NULL};
    static const lamna_dtype dtypes[] = {LAMNA_F32, LAMNA_U8, LAMNA_I32};
    lamna_tensor_as(L, 1, dtypes[luaL_checkoption(L, 2, NULL, names)], "it");
    lua_settop(L, 1);
    return 1;
}

static int reshape(lua_State *L) {
    const lamna_shape shape = shape_from(L, 2);
    lamna_graph *g = lamna_compute_begin(L);
    return run_one(L, "reshape", lamna_reshape(g, lamna_compute_input(L, 1), shape));
}

static int permute(lua_State *L) {
    lamna_graph *g = lamna_compute_begin(L);
    const lamna_value x = lamna_compute_input(L, 1);
    int axes[LAMNA_MAX_RANK] = {0};
    for (int i = 0; i < lamna_shape_of(g, x).rank; i++) axes[i] = small_integer(L, 2 + i) - 1;
    return run_one(L, "permute", lamna_permute(g, x, axes));
}

static int slice(lua_State *L) {
    const int axis = small_integer(L, 2) - 1, first = small_integer(L, 3) - 1;
    const int count = small_integer(L, 4);
    lamna_graph *g = lamna_compute_begin(L);
    return run_one(L, "slice", lamna_slice(g, lamna_compute_input(L, 1), axis, first, count));
}

static int join(lua_State *L) {
    const int axis = small_integer(L, 3) - 1;
    lamna_graph *g = lamna_compute_begin(L);
    const lamna_value x = lamna_compute_input(L, 1), y = lamna_compute_input(L, 2);
    return run_one(L, "join", lamna_join(g, x, lamna_cast(g, y, lamna_dtype_of(g, x)), axis));
}

static int sum(lua_State *L) {
    lamna_graph *g = lamna_compute_begin(L);
    return run_one(L, "sum", lamna_sum(g, lamna_cast(g, lamna_compute_input(L, 1), LAMNA_F32)));
}

static void add_function(lua_State *L, int table, const char *name, lamna_fn fn) {
    lua_pushinteger(L, fn);
    lua_pushcclosure(L, apply, 1);
    lua_setfield(L, table, name);
}

void lamna_arithmetic_introduce(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"numbers", read_numbers}, {"convert", convert}, {"reshape", reshape}, {"permute", permute},
        {"slice", slice},          {"join", join},       {"sum", sum},         {0}};
    const int events = lua_gettop(L), own = events - 1;
    add_function(L, events, "__add", LAMNA_FN_ADD);
    add_function(L, events, "__sub", LAMNA_FN_SUB);
    add_function(L, events, "__mul", LAMNA_FN_MUL);
    add_function(L, events, "__div", LAMNA_FN_DIV);
    add_function(L, events, "__unm", LAMNA_FN_NEG);
    for (lamna_fn fn = 0; fn < LAMNA_FN_COUNT; fn++)
        if (lamna_fn_arity(fn)) add_function(L, own, lamna_fn_name(fn), fn);
    lua_pushvalue(L, own);
    luaL_setfuncs(L, methods, 0);
    lua_pop(L, 1);
    lua_register(L, "tensor", create);
}

// The image operations as methods of tensors: picture:blur{sigma = 2}.
#include "image/ops.h"
#include "pipeline/script/script.h"

static const char *const settings[] = {
    [LAMNA_OPERATION_PATCHIFY] = "factor",
    [LAMNA_OPERATION_NORMALIZE] = "mean deviation interleaved",
    [LAMNA_OPERATION_RESIZE] = "width height filter region",
    [LAMNA_OPERATION_LETTERBOX] = "width height filter centred",
    [LAMNA_OPERATION_AFFINE] = "width height sampling",
    [LAMNA_OPERATION_SIMILARITY] = "",
    [LAMNA_OPERATION_INVERT] = "",
    [LAMNA_OPERATION_SPLIT_VIEWS] = "factor range",
    [LAMNA_OPERATION_MERGE_VIEWS] = "factor range",
    [LAMNA_OPERATION_COMPOSITE] = "blending blend region",
    [LAMNA_OPERATION_BLUR] = "sigma",
    [LAMNA_OPERATION_CANNY] = "low high",
};

static float number(lua_State *L, int table, const char *key, double usual) {
    lamna_field_number(L, table, key, &usual);
    return (float)usual;
}

static int choice(lua_State *L, int table, const char *key, const char *const *words, int usual) {
    lamna_field_choice(L, table, key, words, &usual);
    return usual;
}

static int is_on(lua_State *L, int table, const char *key) {
    const bool on = lamna_field_push(L, table, key);
    lua_pop(L, (int)on);
    return on;
}

// The last number serves the remaining channels.
static void read_channels(lua_State *L, int table, const char *key, double usual, float out[4]) {
    double given[4] = {usual};
    const size_t count = lamna_field_numbers(L, table, key, given, LAMNA_COUNT(given));
    for (size_t i = 0; i < LAMNA_COUNT(given); i++)
        out[i] = i && i >= count ? out[i - 1] : (float)given[i];
}

static void read_settings(lua_State *L, int table, lamna_operation *op) {
    static const char *const samplings[] = {"black", "replicate", NULL};
    static const char *const ranges[] = {"unit", "symmetric", NULL};
    static const char *const blendings[] = {"truncate", "quantized", NULL};
    lamna_fields_check(L, table, settings[op->kind]);
    lamna_field_int(L, table, "width", &op->width);
    lamna_field_int(L, table, "height", &op->height);
    lamna_field_int(L, table, "factor", &op->factor);
    lamna_field_sides(L, table, "region", &op->region);
    read_channels(L, table, "mean", 0, op->mean);
    read_channels(L, table, "deviation", 1, op->deviation);
    op->filter = choice(L, table, "filter", lamna_filter_names, LAMNA_FILTER_LANCZOS);
    op->sampling = choice(L, table, "sampling", samplings, 0);
    op->range = choice(L, table, "range", ranges, 0);
    op->blending = choice(L, table, "blending", blendings, 0);
    op->centred = is_on(L, table, "centred");
    op->interleaved = is_on(L, table, "interleaved");
    op->blend = number(L, table, "blend", 1);
    op->sigma = number(L, table, "sigma", 1);
    op->low = number(L, table, "low", 100);
    op->high = number(L, table, "high", 200);
}

// Its upvalue is the kind. The tensors come first, and then perhaps a table of settings.
static int operate(lua_State *L) {
    lamna_operation op = {sizeof op, (lamna_operation_kind)lua_tointeger(L, lua_upvalueindex(1))};
    luaL_checkany(L, 1);
    if (!lua_istable(L, -1)) lua_newtable(L);
    const int count = lua_gettop(L) - 1;
    if (count > LAMNA_SCRIPT_MOST_INPUTS)
        return luaL_error(L, "no image operation takes %d tensors", count);
    read_settings(L, count + 1, &op);

    lamna_value inputs[LAMNA_SCRIPT_MOST_INPUTS], results[LAMNA_MAX_OPERATION_RESULTS];
    lamna_graph *g = lamna_compute_begin(L);
    for (int i = 0; i < count; i++) {
        lamna_tensor_at(L, i + 1, "each argument before the table of settings");
        inputs[i] = lamna_compute_input(L, i + 1);
    }
    const size_t made = lamna_operate(g, &op, inputs, (size_t)count, results);
    return lamna_compute_run(L, lamna_operation_name(op.kind), results, made);
}

void lamna_operations_introduce(lua_State *L) {
    for (size_t kind = LAMNA_OPERATION_PATCHIFY; kind < LAMNA_COUNT(settings); kind++) {
        lua_pushinteger(L, (lua_Integer)kind);
        lua_pushcclosure(L, operate, 1);
        lua_setfield(L, -2, lamna_operation_name((lamna_operation_kind)kind));
    }
}

// Reading the tables of settings that scripts pass.
#include "pipeline/script/script.h"

#include <math.h>

const char *const lamna_filter_names[] = {
    [LAMNA_FILTER_TWO_TAP] = "two_tap", [LAMNA_FILTER_NEAREST] = "nearest",
    [LAMNA_FILTER_BOX] = "box",         [LAMNA_FILTER_BILINEAR] = "bilinear",
    [LAMNA_FILTER_HAMMING] = "hamming", [LAMNA_FILTER_BICUBIC] = "bicubic",
    [LAMNA_FILTER_LANCZOS] = "lanczos", NULL};

bool lamna_field_push(lua_State *L, int table, const char *key) {
    lua_getfield(L, table, key);
    if (lua_toboolean(L, -1)) return true;
    lua_pop(L, 1);
    return false;
}

static bool push_typed(lua_State *L, int table, const char *key, int type) {
    if (!lamna_field_push(L, table, key)) return false;
    if (lua_type(L, -1) != type)
        luaL_error(L, "%s must be a %s, not a %s", key, lua_typename(L, type),
                   luaL_typename(L, -1));
    return true;
}

static int whole(lua_State *L, const char *key, double number) {
    if (number != floor(number) || fabs(number) > INT32_MAX)
        luaL_error(L, "%s must be a whole number below 2^31, not %f", key, number);
    return (int)number;
}

bool lamna_field_number(lua_State *L, int table, const char *key, double *out) {
    if (!push_typed(L, table, key, LUA_TNUMBER)) return false;
    *out = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return true;
}

bool lamna_field_int(lua_State *L, int table, const char *key, int *out) {
    double number;
    if (!lamna_field_number(L, table, key, &number)) return false;
    *out = whole(L, key, number);
    return true;
}

bool lamna_field_text(lua_State *L, int table, const char *key, const char **out) {
    if (!push_typed(L, table, key, LUA_TSTRING)) return false;
    *out = lua_tostring(L, -1);
    lua_pop(L, 1);
    return true;
}

bool lamna_field_choice(lua_State *L, int table, const char *key, const char *const *choices,
                        int *out) {
    const char *word;
    if (!lamna_field_text(L, table, key, &word)) return false;
    for (int i = 0; choices[i]; i++)
        if (strcmp(choices[i], word) == 0) return *out = i, true;

    lua_pushfstring(L, "%s is \"%s\", which is not one of", key, word);
    for (int i = 0; choices[i]; i++) {
        lua_pushfstring(L, "%s %s", i ? "," : "", choices[i]);
        lua_concat(L, 2);
    }
    return lua_error(L);
}

size_t lamna_field_numbers(lua_State *L, int table, const char *key, double *out, size_t most) {
    if (!push_typed(L, table, key, LUA_TTABLE)) return 0;
    const size_t count = lua_rawlen(L, -1);
    bool is_sound = count >= 1 && count <= most;
    for (size_t i = 0; is_sound && i < count; i++, lua_pop(L, 1)) {
        is_sound = lua_rawgeti(L, -1, (lua_Integer)i + 1) == LUA_TNUMBER;
        out[i] = lua_tonumber(L, -1);
    }
    if (!is_sound) luaL_error(L, "%s must be a list of at most %d numbers", key, (int)most);
    lua_pop(L, 1);
    return count;
}

bool lamna_field_sides(lua_State *L, int table, const char *key, lamna_rectangle *out) {
    double sides[4] = {0};
    const size_t count = lamna_field_numbers(L, table, key, sides, LAMNA_COUNT(sides));
    if (!count) return false;
    if (count < LAMNA_COUNT(sides)) luaL_error(L, "%s must be {left, top, right, bottom}", key);
    *out = (lamna_rectangle){whole(L, key, sides[0]), whole(L, key, sides[1]),
                             whole(L, key, sides[2]), whole(L, key, sides[3])};
    return true;
}

static bool is_among(const char *words, const char *word) {
    for (size_t size; (size = strcspn(words, " ")); words += size + (words[size] == ' '))
        if (size == strlen(word) && memcmp(words, word, size) == 0) return true;
    return false;
}

void lamna_fields_check(lua_State *L, int table, const char *known) {
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
        if (lua_type(L, -2) != LUA_TSTRING || !is_among(known, lua_tostring(L, -2)))
            luaL_error(L, "there is no setting \"%s\" here, only: %s", luaL_tolstring(L, -2, NULL),
                       *known ? known : "none");
}

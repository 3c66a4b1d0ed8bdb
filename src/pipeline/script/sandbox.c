// A Lua that reaches nothing outside itself, keeps within its memory, and can always be stopped.
//
// Lua asks whether to stop only through a hook. So a script has nothing that runs without hooks
// (finalizers, xpcall's handlers), and the library's loops in C are bounded before they start.
#include "base/text.h"
#include "pipeline/script/script.h"

#include <lualib.h>
#include <stdio.h>

enum { HOOK_INSTRUCTIONS = 100, MOST_LINES = 100, MOST_ITEMS = 1 << 24 };

static void *allocate(void *context, void *old, size_t old_size, size_t size) {
    lamna_script *script = context;
    const size_t others = script->lua_bytes - (old ? old_size : 0);
    if (size > LAMNA_SCRIPT_LUA_BYTES - others) return NULL;
    void *memory = size ? lamna_alloc(size, 1, NULL) : NULL;
    if (size && !memory) return NULL;
    if (old && memory) memcpy(memory, old, LAMNA_MIN(old_size, size));
    lamna_free(old);
    script->lua_bytes = others + size;
    return memory;
}

lua_State *lamna_sandbox_create(lamna_script *script) {
    lua_State *L = lua_newstate(allocate, script);
    if (L) *(lamna_script **)lua_getextraspace(L) = script;
    return L;
}

static void watch(lua_State *L, lua_Debug *unused) {
    (void)unused;
    lamna_script *script = lamna_script_of(L);
    if (script->stopped || !lamna_may_go_on(&script->callbacks, &script->error))
        lamna_script_raise(L);
}

int lamna_script_raise(lua_State *L) {
    lamna_script *script = lamna_script_of(L);
    script->stopped =
        script->error.code == LAMNA_CANCELLED || script->error.code == LAMNA_DEVICE_LOST;
    // Whoever catches it meets it again at the next instruction.
    if (script->stopped) lua_sethook(L, watch, LUA_MASKCALL | LUA_MASKCOUNT, 1);
    lua_pushstring(L, script->error.message);
    return lua_error(L);
}

void lamna_script_tidy(char *text) {
    for (char *at = text; (at = strpbrk(at, "\t\r\n"));) *at = ' ';
    if (lamna_is_printable(text)) return;
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

static int print(lua_State *L) {
    lamna_script *script = lamna_script_of(L);
    char line[256] = "";
    for (int i = 1, count = lua_gettop(L); i <= count; i++, lua_pop(L, 1)) {
        const size_t used = strlen(line);
        snprintf(line + used, sizeof line - used, "%s%s", i > 1 ? " " : "",
                 luaL_tolstring(L, i, NULL));
    }
    lamna_script_tidy(line);
    if (++script->printed <= MOST_LINES) lamna_notify(script->model->session, "%s", line);
    if (script->printed == MOST_LINES + 1)
        lamna_notify(script->model->session, "The script's lines past the %dth are not shown.",
                     MOST_LINES);
    return 0;
}

// Guards. Each has the library's own function as its upvalue.

static int go_ahead(lua_State *L, bool is_bounded, const char *complaint) {
    return is_bounded ? lua_tocfunction(L, lua_upvalueindex(1))(L) : luaL_error(L, "%s", complaint);
}

// Matching may try every way of sharing the text among the repeats, and the start is one more.
static double matching_steps(const char *pattern, size_t size, double length, int repeats) {
    double steps = (double)size + 1;
    for (size_t i = 0; i < size; i++) {
        const char c = pattern[i];
        if (c == '%' && strchr("b123456789", pattern[++i])) steps *= length + 1;
        if (c == '?') steps *= 2;
        repeats += c == '*' || c == '+' || c == '-';
    }
    for (int i = 1; i <= repeats; i++) steps *= (length + i) / i;
    return steps;
}

static int match_within_reason(lua_State *L, bool is_plain, bool takes_anchor) {
    size_t length, size;
    luaL_checklstring(L, 1, &length);
    const char *pattern = luaL_checklstring(L, 2, &size);
    const double steps =
        is_plain ? (double)length * (double)size
                 : matching_steps(pattern, size, (double)length, !takes_anchor || *pattern != '^');
    return go_ahead(L, steps < 4e9,
                    "this pattern could take too long on so long a text; use fewer repeats");
}

static int guard_find(lua_State *L) {
    return match_within_reason(L, lua_toboolean(L, 4), true);
}

static int guard_match(lua_State *L) {
    return match_within_reason(L, false, true);
}

static int guard_gmatch(lua_State *L) {
    return match_within_reason(L, false, false);
}

static int guard_rep(lua_State *L) {
    return go_ahead(L, luaL_checkinteger(L, 2) <= (lua_Integer)LAMNA_SCRIPT_LUA_BYTES,
                    "too many repeats");
}

// A few far keys can give a table any length.
static int guard_shift(lua_State *L) {
    return go_ahead(L, lua_rawlen(L, 1) <= MOST_ITEMS, "the list is too long");
}

static int guard_move(lua_State *L) {
    const double count = (double)luaL_checkinteger(L, 3) - (double)luaL_checkinteger(L, 2);
    return go_ahead(L, count <= MOST_ITEMS, "too many items to move");
}

static int is_less(lua_State *L) {
    lua_pushboolean(L, lua_compare(L, 1, 2, LUA_OPLT));
    return 1;
}

// With a function to compare, each comparison passes the hook.
static int guard_sort(lua_State *L) {
    if (lua_isnoneornil(L, 2)) {
        lua_settop(L, 1);
        lua_pushcfunction(L, is_less);
    }
    return guard_shift(L);
}

// A guard without a function removes the library's.
static void open_library(lua_State *L, const char *name, lua_CFunction open,
                         const luaL_Reg *guards) {
    luaL_requiref(L, name, open, true);
    for (; guards && guards->name; guards++) {
        if (guards->func) {
            lua_getfield(L, -1, guards->name);
            lua_pushcclosure(L, guards->func, 1);
        } else {
            lua_pushnil(L);
        }
        lua_setfield(L, -2, guards->name);
    }
    lua_pop(L, 1);
}

static void open_base(lua_State *L) {
    static const char *const kept[] = {"assert", "error",    "ipairs",   "next", "pairs",   "pcall",
                                       "select", "tonumber", "tostring", "type", "_VERSION"};
    const int all = lua_gettop(L) + 1;
    luaopen_base(L);
    lua_newtable(L);
    for (size_t i = 0; i < LAMNA_COUNT(kept); i++) {
        lua_getfield(L, all, kept[i]);
        lua_setfield(L, -2, kept[i]);
    }
    lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
    lua_pop(L, 1);
    lua_register(L, "print", print);
}

void lamna_sandbox_open(lua_State *L) {
    static const luaL_Reg strings[] = {{"find", guard_find},
                                       {"match", guard_match},
                                       {"gsub", guard_match},
                                       {"gmatch", guard_gmatch},
                                       {"rep", guard_rep},
                                       {"dump"},
                                       {0}};
    static const luaL_Reg tables[] = {{"insert", guard_shift},
                                      {"remove", guard_shift},
                                      {"move", guard_move},
                                      {"sort", guard_sort},
                                      {0}};
    open_base(L);
    open_library(L, LUA_STRLIBNAME, luaopen_string, strings);
    open_library(L, LUA_TABLIBNAME, luaopen_table, tables);
    open_library(L, LUA_MATHLIBNAME, luaopen_math, NULL);
    open_library(L, LUA_UTF8LIBNAME, luaopen_utf8, NULL);
    lua_sethook(L, watch, LUA_MASKCALL | LUA_MASKCOUNT, HOOK_INSTRUCTIONS);
}

// What the parts of the script runner share.
//
// A Lua error leaves a C function by longjmp. So whatever such a function holds belongs to Lua's
// stack or to the lamna_script, and a function that takes a lua_State may not return.
#pragma once

#include "pipeline/job.h"

#include <lauxlib.h>
#include <lua.h>

#define LAMNA_SCRIPT_LUA_BYTES ((size_t)64 << 20)
#define LAMNA_SCRIPT_TENSOR_BYTES ((size_t)2 << 30)

enum { LAMNA_SCRIPT_MOST_INPUTS = 4 }; // of one computation

typedef struct {
    lamna_model *model;
    lamna_request request;
    lamna_callbacks callbacks;
    lamna_result *result;

    size_t lua_bytes, tensor_bytes;
    size_t swept_bytes; // of tensors, after the garbage was last collected
    size_t printed;     // lines
    lamna_error error;  // the last that the engine gave
    bool stopped;       // by that error, which the script may not catch

    lamna_graph *graph; // of the computation that is being written, or was last
    const lamna_array *inputs[LAMNA_SCRIPT_MOST_INPUTS];
    size_t input_count;
} lamna_script;

static inline lamna_script *lamna_script_of(lua_State *L) {
    return *(lamna_script **)lua_getextraspace(L);
}

// sandbox.c

lua_State *lamna_sandbox_create(lamna_script *script); // NULL without memory
// Fills the globals with what is harmless in Lua's library, and watches for cancellation.
void lamna_sandbox_open(lua_State *L);
// Raises the script's `error`.
int lamna_script_raise(lua_State *L);
// Makes a script's text fit for a terminal, in place.
void lamna_script_tidy(char *text);

// fields.c: the fields of the table at an absolute index. Each returns whether it is there, and
// otherwise leaves `out` alone. False counts as absent, and a wrong type is an error.

bool lamna_field_push(lua_State *L, int table, const char *key); // pushes nothing if absent
bool lamna_field_number(lua_State *L, int table, const char *key, double *out);
bool lamna_field_int(lua_State *L, int table, const char *key, int *out);
bool lamna_field_text(lua_State *L, int table, const char *key, const char **out);
// `choices` ends with NULL.
bool lamna_field_choice(lua_State *L, int table, const char *key, const char *const *choices,
                        int *out);
// A list of 1 to `most` numbers. Returns how many.
size_t lamna_field_numbers(lua_State *L, int table, const char *key, double *out, size_t most);
bool lamna_field_sides(lua_State *L, int table, const char *key, lamna_rectangle *out);
// Refuses any key that is not among the words of `known`, which spaces separate.
void lamna_fields_check(lua_State *L, int table, const char *known);

extern const char *const lamna_filter_names[];

// tensor.c

// Never changes once it is filled.
typedef struct {
    lamna_array *array;
    lamna_array *moments; // of an encoded picture, whose mean `array` is; or NULL
} lamna_script_tensor;

void lamna_tensors_introduce(lua_State *L); // pushes the table of their methods
lamna_script_tensor *lamna_tensor_push_empty(lua_State *L);
// Makes an array for such a tensor, within the script's limit. It raises nothing.
bool lamna_tensor_make(lua_State *L, lamna_type type, const void *data, lamna_array **out);
void lamna_tensor_push(lua_State *L, lamna_type type, const void *data);
// `what` names it in errors.
lamna_script_tensor *lamna_tensor_at(lua_State *L, int index, const char *what);
// Puts a tensor of that dtype in the place of the one at an absolute index.
const lamna_array *lamna_tensor_as(lua_State *L, int index, lamna_dtype dtype, const char *what);
// The same for u8 [N, H, W, channels].
const lamna_array *lamna_tensor_as_pictures(lua_State *L, int index, int channels,
                                            const char *what);

// A computation: begin its graph, take the tensors or numbers at absolute indices as its inputs,
// and run it, which pushes the results and returns their count.
lamna_graph *lamna_compute_begin(lua_State *L);
lamna_value lamna_compute_input(lua_State *L, int index);
int lamna_compute_run(lua_State *L, const char *name, const lamna_value *results, size_t count);

// arithmetic.c: fills the table of methods and the metatable, which are on top in that order.
void lamna_arithmetic_introduce(lua_State *L);
// operations.c: adds to the table of methods, which is on top.
void lamna_operations_introduce(lua_State *L);

// settings.c

void lamna_job_table_introduce(lua_State *L); // the global `job`

// A request, and the pictures that it points to. Lua's stack keeps its texts and tensors.
typedef struct {
    lamna_handover handover;
    lamna_request request;
    const lamna_array *mask; // which the request lacks until it has been read back
    lamna_control controls[LAMNA_MAX_CONTROLS];
    lamna_bitmap init, pictures[LAMNA_MAX_CONTROLS];
} lamna_script_stage;

// Reads `job`, and over it the table at that index, if any. It leaves values on the stack.
void lamna_stage_read(lua_State *L, int index, lamna_script_stage *s);
const char *lamna_esrgan_of(lua_State *L); // the request's file, which it must have
// Makes those pictures the stage's `init`.
void lamna_stage_start_from(lamna_script_stage *s, const lamna_array *pictures);

// stages.c
void lamna_stages_introduce(lua_State *L);

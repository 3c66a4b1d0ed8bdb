// Graphs of the caller's own: image operations, arithmetic, kernels and networks in one plan.
//
//     lamna_builder_create(session, &b, &err);
//     lamna_value x = lamna_build_input(b, frame_type);
//     x = lamna_build_operation(b, &letterbox, &x, 1, NULL);
//     lamna_build_output(b, lamna_build_operation(b, &normalize, &x, 1, NULL));
//     lamna_builder_finish(b, &executable, &err);
//     lamna_submit(executable, &frame, 1, NULL, 0, &run, &err);
//     lamna_array_read(lamna_run_output(run, 0), data, bytes, &err);
//     lamna_run_free(run);
//
// lamna.h's rules hold, and a builder is for one thread at a time. Free all that this header makes
// before its session is closed.
#ifndef LAMNA_GRAPH_H
#define LAMNA_GRAPH_H

#include <lamna/array.h>
#include <lamna/model.h>
#include <lamna/operation.h>

#ifdef __cplusplus
extern "C" {
#endif

// A builder keeps its first error. Later calls do nothing, and finishing reports the error.
typedef struct lamna_builder lamna_builder;
typedef uint32_t lamna_value; // a tensor in one builder's graph; 0 is none

bool lamna_builder_create(lamna_session *session, lamna_builder **out, lamna_error *err);
void lamna_builder_free(lamna_builder *builder);

// Inputs and outputs are numbered from 0 as they come, up to 64 of each.
lamna_value lamna_build_input(lamna_builder *b, lamna_array_type type);
void lamna_build_output(lamna_builder *b, lamna_value x);
lamna_value lamna_build_constant(lamna_builder *b, lamna_array_type type, const void *data);
lamna_array_type lamna_build_describe(lamna_builder *b, lamna_value x);

// Returns the operation's first result. Any others go to `more`, unless that is NULL.
lamna_value lamna_build_operation(lamna_builder *b, const lamna_operation *operation,
                                  const lamna_value *inputs, size_t count, lamna_value *more);

// A negative axis counts from the end. Converting to an integer rounds to even and saturates.
lamna_value lamna_build_reshape(lamna_builder *b, lamna_value x, const int64_t *dims, int rank);
lamna_value lamna_build_permute(lamna_builder *b, lamna_value x, const int *axes, int rank);
lamna_value lamna_build_slice(lamna_builder *b, lamna_value x, int axis, int64_t start,
                              int64_t count);
lamna_value lamna_build_concat(lamna_builder *b, lamna_value x, lamna_value y, int axis);
lamna_value lamna_build_convert(lamna_builder *b, lamna_value x, lamna_element element);

// An element-wise function in f32, whose result has x's element type. Without `y`: "neg", "abs",
// "floor", "round", "exp", "sqrt", "sin", "cos", "tanh", "sigmoid", "relu", "silu" or "gelu". With
// it, broadcast by NumPy's rule: "add", "sub", "mul", "div", "min", "max" or "less".
lamna_value lamna_build_function(lamna_builder *b, const char *name, lamna_value x, lamna_value y);
// Along the last axis of floats, which stays with size 1; the result is f32.
lamna_value lamna_build_sum(lamna_builder *b, lamna_value x);
// x[..., K] by w[O, K], and x[N, H, W, C] by w[O, kh, kw, C]. `bias` is [O], or 0.
lamna_value lamna_build_matmul(lamna_builder *b, lamna_value x, lamna_value w, lamna_value bias);
lamna_value lamna_build_conv(lamna_builder *b, lamna_value x, lamna_value w, lamna_value bias,
                             int stride, int pad);

// Numbers never change, and later releases may add more.
typedef enum {
    // Latents [N, h, w, C] as the UNet leaves them -> f32 [N, H, W, 3] from -1 to 1
    LAMNA_NETWORK_DECODER = 1,
    // [N, H, W, 3] from -1 to 1, in multiples of the model's size_unit -> the mean of such latents
    LAMNA_NETWORK_ENCODER = 2,
} lamna_network_kind;

// A graph's networks come from one model, which stays open while its executable is used.
lamna_value lamna_build_network(lamna_builder *b, lamna_model *model, lamna_network_kind kind,
                                lamna_value x);

// A kernel of the caller's own. It needs only the form that the session's device runs. Its 1 to 16
// inputs and its output are dense and do not overlap, and it writes all of the output. Equal inputs
// must give equal outputs: a call may be shared, made once for constants, or dropped if unused.
typedef struct {
    size_t struct_size;
    lamna_array_type output;
    // On a CPU it runs on the submitting thread, and must not call Lamna. Plans keep both pointers.
    void (*host)(void *context, void *output, const void *const *inputs);
    void *context;
    // On CUDA and HIP, source without headers that defines, under a name of up to 63 characters,
    //     extern "C" __global__ void NAME(Output *output, const Input *first, ...)
    const char *cuda_source, *cuda_name;
    uint32_t cuda_blocks, cuda_threads;
    // On Vulkan, a GLSL 4.60 compute shader without its #version line, and how many workgroups run
    // it along x. Its push constants are buffer references: the output, then up to 14 inputs.
    const char *glsl_source;
    uint32_t glsl_groups;
} lamna_user_kernel;

lamna_value lamna_build_kernel(lamna_builder *b, const lamna_user_kernel *kernel,
                               const lamna_value *inputs, size_t count);

// A plan, held in the session's cache. Equal graphs share one, and one preparation.
typedef struct lamna_executable lamna_executable;

// Fails with LAMNA_BUSY when the cache is full of plans that are held or running.
bool lamna_builder_finish(lamna_builder *b, lamna_executable **out, lamna_error *err);
void lamna_executable_free(lamna_executable *executable); // its runs may outlive it

typedef struct lamna_run lamna_run;

// Queues the plan, and on a GPU returns without waiting. `outputs` is NULL, or has an array or NULL
// for each; the run provides those that are NULL. No output may overlap another array. A plan has
// three slots, each taken until its run has both ended and been freed: a fourth is LAMNA_BUSY.
bool lamna_submit(lamna_executable *executable, const lamna_array *const *inputs,
                  size_t input_count, lamna_array *const *outputs, size_t output_count,
                  lamna_run **out, lamna_error *err);
// The same for one operation, whose plan is cached by its fields and its inputs' types.
bool lamna_submit_operation(lamna_session *session, const lamna_operation *operation,
                            const lamna_array *const *inputs, size_t count, lamna_run **out,
                            lamna_error *err);

// Belongs to the run; NULL past the last. Later work in the session may use it without waiting.
const lamna_array *lamna_run_output(const lamna_run *run, size_t index);
bool lamna_run_has_ended(lamna_run *run);
bool lamna_run_wait(lamna_run *run, lamna_error *err);
void lamna_run_free(lamna_run *run); // does not wait

#ifdef __cplusplus
}
#endif
#endif

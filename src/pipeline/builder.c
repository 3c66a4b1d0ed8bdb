// The public builder: graph/build.h, behind checks of all that a caller could get wrong.
#include "base/sized.h"
#include "image/ops.h"
#include "pipeline/model.h"
#include "pipeline/submit.h"

#include <stdio.h>

struct lamna_builder {
    lamna_session *session;
    lamna_graph *g;
    size_t input_count;
    lamna_hash ports;   // names every input and output, and so the graph
    lamna_model *model; // of its networks, or NULL
};

bool lamna_builder_create(lamna_session *session, lamna_builder **out, lamna_error *err) {
    lamna_builder *b = *out = lamna_alloc(1, sizeof *b, err);
    if (!b) return false;
    *b = (lamna_builder){session, lamna_graph_create(err)};
    if (b->g) return true;
    lamna_free(b);
    *out = NULL;
    return false;
}

void lamna_builder_free(lamna_builder *b) {
    if (b) lamna_graph_free(b->g);
    lamna_free(b);
}

// These return whether the graph is still sound.

static bool holds(lamna_builder *b, bool rule, const char *complaint) {
    if (!rule) lamna_graph_fail(b->g, LAMNA_INVALID, "%s", complaint);
    return rule && lamna_graph_ok(b->g);
}

static bool owns(lamna_builder *b, const lamna_value *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        holds(b, values[i] && values[i] < b->g->nodes.count, "a value is 0, or of another builder");
    return lamna_graph_ok(b->g);
}

// `optional` may be 0.
static bool owns_both(lamna_builder *b, lamna_value x, lamna_value optional) {
    return owns(b, (lamna_value[]){x, optional}, optional ? 2 : 1);
}

static bool import(lamna_builder *b, lamna_array_type given, lamna_type *type) {
    return lamna_graph_ok(b->g) && lamna_type_import(given, type, &b->g->error);
}

// Ports and constants.

static lamna_value note_port(lamna_builder *b, lamna_value value, bool is_input) {
    const lamna_hash *hash = &lamna_node_of(b->g, value)->hash;
    b->ports = lamna_hash_bytes(lamna_hash_number(b->ports, is_input), hash, sizeof *hash);
    return value;
}

lamna_value lamna_build_input(lamna_builder *b, lamna_array_type type) {
    lamna_type own;
    if (!import(b, type, &own) ||
        !holds(b, b->input_count < LAMNA_MAX_PORTS, "a graph has at most 64 inputs"))
        return 0;
    return note_port(b, lamna_numbered_input(b->g, b->input_count++, own), true);
}

void lamna_build_output(lamna_builder *b, lamna_value x) {
    const size_t count = b->g->outputs.count;
    if (owns(b, &x, 1) && holds(b, count < LAMNA_MAX_PORTS, "a graph has at most 64 outputs"))
        lamna_numbered_output(b->g, count, note_port(b, x, false));
}

lamna_value lamna_build_constant(lamna_builder *b, lamna_array_type type, const void *data) {
    lamna_type own;
    if (!import(b, type, &own) || !holds(b, data, "a constant needs its data")) return 0;
    return lamna_constant(b->g, own, data);
}

lamna_array_type lamna_build_describe(lamna_builder *b, lamna_value x) {
    return lamna_type_export(lamna_node_of(b->g, owns(b, &x, 1) ? x : 0)->type);
}

// Ops.

lamna_value lamna_build_operation(lamna_builder *b, const lamna_operation *operation,
                                  const lamna_value *inputs, size_t count, lamna_value *more) {
    lamna_operation own;
    lamna_value results[LAMNA_MAX_OPERATION_RESULTS] = {0};
    if (!owns(b, inputs, count) || !lamna_struct_read(&own, sizeof own, operation, &b->g->error))
        return 0;
    const size_t made = lamna_operate(b->g, &own, inputs, count, results);
    for (size_t i = 1; more && i < made; i++) more[i - 1] = results[i];
    return results[0];
}

lamna_value lamna_build_reshape(lamna_builder *b, lamna_value x, const int64_t *dims, int rank) {
    lamna_array_type wanted = {.rank = rank};
    lamna_type type;
    for (int i = 0; i < LAMNA_MIN(rank, (int)LAMNA_COUNT(wanted.dims)); i++)
        wanted.dims[i] = dims[i];
    return owns(b, &x, 1) && import(b, wanted, &type) ? lamna_reshape(b->g, x, type.shape) : 0;
}

lamna_value lamna_build_permute(lamna_builder *b, lamna_value x, const int *axes, int rank) {
    if (!owns(b, &x, 1) ||
        !holds(b, rank == lamna_shape_of(b->g, x).rank, "a permutation names each axis once"))
        return 0;
    return lamna_permute(b->g, x, axes);
}

lamna_value lamna_build_slice(lamna_builder *b, lamna_value x, int axis, int64_t start,
                              int64_t count) {
    if (!owns(b, &x, 1)) return 0;
    return lamna_slice(b->g, x, axis, LAMNA_MIN(start, INT32_MAX), LAMNA_MIN(count, INT32_MAX));
}

lamna_value lamna_build_concat(lamna_builder *b, lamna_value x, lamna_value y, int axis) {
    return owns(b, (lamna_value[]){x, y}, 2) ? lamna_join(b->g, x, y, axis) : 0;
}

lamna_value lamna_build_convert(lamna_builder *b, lamna_value x, lamna_element element) {
    lamna_type type;
    if (!owns(b, &x, 1) || !import(b, (lamna_array_type){element}, &type)) return 0;
    return lamna_cast(b->g, x, type.dtype);
}

lamna_value lamna_build_function(lamna_builder *b, const char *name, lamna_value x, lamna_value y) {
    if (!owns_both(b, x, y)) return 0;
    for (lamna_fn fn = 0; name && fn < LAMNA_FN_COUNT; fn++)
        if (lamna_fn_arity(fn) && strcmp(lamna_fn_name(fn), name) == 0)
            return y ? lamna_binary(b->g, fn, x, y) : lamna_unary(b->g, fn, x);
    return lamna_graph_fail(b->g, LAMNA_INVALID, "there is no function \"%s\"; graph.h lists them",
                            name ? name : "");
}

lamna_value lamna_build_sum(lamna_builder *b, lamna_value x) {
    return owns(b, &x, 1) ? lamna_sum(b->g, x) : 0;
}

lamna_value lamna_build_matmul(lamna_builder *b, lamna_value x, lamna_value w, lamna_value bias) {
    return owns(b, &x, 1) && owns_both(b, w, bias) ? lamna_matmul(b->g, x, w, bias) : 0;
}

lamna_value lamna_build_conv(lamna_builder *b, lamna_value x, lamna_value w, lamna_value bias,
                             int stride, int pad) {
    return owns(b, &x, 1) && owns_both(b, w, bias) ? lamna_conv(b->g, x, w, bias, stride, pad) : 0;
}

static bool suits(lamna_builder *b, const lamna_vae_config *vae, lamna_network_kind kind,
                  lamna_shape x) {
    const int unit = lamna_vae_factor(vae);
    if (kind == LAMNA_NETWORK_DECODER)
        return holds(b, x.rank == 4 && x.dims[3] == vae->latents,
                     "the decoder takes [images, height, width, the model's latent channels]");
    return holds(b, kind == LAMNA_NETWORK_ENCODER, "there is no such network") &&
           holds(b, x.rank == 4 && x.dims[3] == 3 && x.dims[1] % unit == 0 && x.dims[2] % unit == 0,
                 "the encoder takes [images, height, width, 3], in multiples of the size unit");
}

lamna_value lamna_build_network(lamna_builder *b, lamna_model *model, lamna_network_kind kind,
                                lamna_value x) {
    const lamna_vae_config *vae = &model->vae;
    if (!owns(b, &x, 1) ||
        !holds(b, model->session == b->session && (!b->model || b->model == model),
               "a graph's networks come from one model of its own session") ||
        !suits(b, vae, kind, lamna_shape_of(b->g, x)))
        return 0;
    b->model = model;
    // Nothing looks at the result on the host, so a VAE that overflows f16 would go unnoticed.
    const lamna_dtype dtype = lamna_vae_dtype(model, true);
    x = lamna_cast(b->g, x, LAMNA_F32);
    if (kind == LAMNA_NETWORK_ENCODER)
        return lamna_slice(b->g, lamna_vae_encode(b->g, vae, x, dtype), 3, 0, vae->latents);
    return lamna_cast(b->g, lamna_vae_decode(b->g, vae, x, dtype), LAMNA_F32);
}

static lamna_custom *with_source(lamna_builder *b, lamna_custom head, const char *source) {
    lamna_custom *custom = lamna_alloc(1, sizeof *custom + strlen(source) + 1, &b->g->error);
    if (!custom) return NULL;
    *custom = head;
    memcpy(custom->source, source, strlen(source) + 1);
    return custom;
}

// The form of the kernel that the device runs. The caller frees it.
static lamna_custom *custom_for(lamna_builder *b, const lamna_user_kernel *k) {
    const lamna_device *device = lamna_engine_device(b->session->engine);
    const char *needs = "host function";
    if (!device->backend->is_gpu) {
        if (k->host) return with_source(b, (lamna_custom){k->host, k->context}, "");
    } else if (device->target.dialect == LAMNA_DIALECT_GLSL) {
        const lamna_custom head = {.blocks = k->glsl_groups, .threads = 1, .name = "kernel"};
        if (k->glsl_source && head.blocks) return with_source(b, head, k->glsl_source);
        needs = "GLSL source and groups";
    } else {
        lamna_custom head = {.blocks = k->cuda_blocks, .threads = k->cuda_threads};
        if (k->cuda_source && head.blocks && head.threads && lamna_text_given(k->cuda_name) &&
            snprintf(head.name, sizeof head.name, "%s", k->cuda_name) < (int)sizeof head.name)
            return with_source(b, head, k->cuda_source);
        needs = "CUDA source, name, blocks and threads";
    }
    lamna_graph_fail(b->g, LAMNA_UNSUPPORTED, "the kernel has no form for %s, which needs its %s",
                     device->uri, needs);
    return NULL;
}

lamna_value lamna_build_kernel(lamna_builder *b, const lamna_user_kernel *kernel,
                               const lamna_value *inputs, size_t count) {
    lamna_user_kernel own;
    lamna_node node = {LAMNA_OP_CUSTOM, .operands = inputs, .operand_count = count};
    if (!holds(b, count >= 1 && count <= LAMNA_MAX_CUSTOM_OPERANDS,
               "a kernel has 1 to 16 inputs") ||
        !owns(b, inputs, count) || !lamna_struct_read(&own, sizeof own, kernel, &b->g->error) ||
        !import(b, own.output, &node.type))
        return 0;
    lamna_custom *custom = custom_for(b, &own);
    node.custom = custom;
    const lamna_value value = lamna_graph_add(b->g, &node);
    lamna_free(custom);
    return value;
}

bool lamna_builder_finish(lamna_builder *b, lamna_executable **out, lamna_error *err) {
    *out = NULL;
    if (!lamna_graph_check(b->g, err)) return false;
    if (!b->g->outputs.count) return lamna_fail(err, LAMNA_INVALID, "the graph has no output");

    lamna_recipe recipe = {.network = b->ports, .graph = b->g, .lends_ports = true};
    if (b->model)
        recipe.weights = lamna_tensors_source(lamna_model_tensors(b->model, LAMNA_PART_VAE));
    lamna_executable *executable = lamna_alloc(1, sizeof *executable, err);
    if (!executable ||
        !lamna_engine_acquire(b->session->engine, &recipe, &executable->routine, err)) {
        lamna_free(executable);
        return false;
    }
    executable->session = b->session;
    executable->input_count = b->input_count;
    *out = executable;
    return true;
}

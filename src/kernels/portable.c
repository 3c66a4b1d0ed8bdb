#include "kernels/portable.h"

#include <inttypes.h>

extern const char lamna_cuda_portable[], lamna_cuda_matrix[], lamna_glsl_prelude[],
    lamna_glsl_matrix[], lamna_hip_prelude[], lamna_hip_matrix[], lamna_portable_functions[];

static const struct {
    const char *preludes[2], *matrix;
    size_t most_shared; // that can be declared; 0 where it is asked for at a launch
} dialects[] = {
    [LAMNA_DIALECT_CUDA] = {{lamna_cuda_prelude, lamna_cuda_portable}, lamna_cuda_matrix},
    [LAMNA_DIALECT_GLSL] = {{lamna_glsl_prelude, lamna_portable_functions},
                            lamna_glsl_matrix,
                            64 << 10},
    [LAMNA_DIALECT_HIP] = {{lamna_hip_prelude, lamna_portable_functions},
                           lamna_hip_matrix,
                           64 << 10},
};

lamna_fragments lamna_fragments_of(const lamna_target *target, lamna_dtype dtype) {
    if (target->matrix.m && (dtype == LAMNA_F16 || (dtype == LAMNA_BF16 && target->matrix.bf16)))
        return (lamna_fragments){
            true, target->matrix.m, target->matrix.n, target->matrix.k, target->subgroup, 8};
    return (lamna_fragments){false, 16, 16, 4, 32, 4};
}

int64_t lamna_portable_room_units(const lamna_target *target) {
    const size_t most = dialects[target->dialect].most_shared;
    const size_t bytes = most ? LAMNA_MIN(target->shared_bytes, most) : target->shared_bytes;
    return (int64_t)bytes / 16 - 1; // one is for a team's vote
}

void lamna_portable_number(lamna_kernel *kernel, const char *name, float value) {
    lamna_print(&kernel->source, "#define %s uintBitsToFloat(0x%08Xu) // %g\n", name,
                lamna_float_bits(value), value);
}

void lamna_portable_epilogue(lamna_kernel *kernel, const lamna_dispatch *dispatch, int64_t rows) {
    const lamna_operand *operands = dispatch->operands, *image_bias = &operands[LAMNA_IMAGE_BIAS];
    LAMNA_DEFINE(kernel, {"GATED", dispatch->attributes.gated},
                 {"BIAS", operands[LAMNA_BIAS].region != 0},
                 {"IMAGE_BIAS", image_bias->region != 0},
                 {"IMAGE_ROWS", image_bias->region ? rows / image_bias->layout.shape.dims[0] : 1},
                 {"IMAGE_PITCH", image_bias->layout.strides[0]},
                 {"RESIDUAL", operands[LAMNA_RESIDUAL].region != 0});
    lamna_print(&kernel->source, "#define ACTIVATION fn_%s\n",
                lamna_fn_name(dispatch->attributes.activation));
    lamna_portable_number(kernel, "SCALE", dispatch->attributes.scale);
}

void lamna_portable_begin(lamna_kernel *kernel, const lamna_dispatch *dispatch,
                          const lamna_target *target, lamna_dtype dtype, int64_t room) {
    const lamna_fragments f = lamna_fragments_of(target, dtype);
    LAMNA_DEFINE(kernel, {"DTYPE", dtype}, {"RESULT_DTYPE", dispatch->result.dtype},
                 {"SUBGROUP", target->subgroup}, {"HAS_F16", target->has_f16},
                 {"MATRIX", room && f.matrix});
    if (target->in_step) LAMNA_DEFINE(kernel, {"IN_STEP", 1});
    if (room)
        LAMNA_DEFINE(kernel, {"ROOM", room}, {"TEAM", f.team}, {"FRAG_M", f.m}, {"FRAG_N", f.n},
                     {"FRAG_K", f.k});
    if (!dialects[target->dialect].most_shared) kernel->shared_bytes = (uint32_t)(16 * room);
    lamna_source_index(kernel, dispatch);

    const char *const *preludes = dialects[target->dialect].preludes;
    for (int i = 0; i < 2; i++) lamna_source_add(kernel, preludes[i]);
    lamna_source_add(kernel, lamna_portable_elements);
    lamna_source_add(kernel, room ? lamna_portable_room : lamna_portable_across);
    if (room)
        lamna_source_add(kernel,
                         f.matrix ? dialects[target->dialect].matrix : lamna_portable_plain);
}

// "first, dtype, V, stride, whole": the middle of a call to read_values or write_values.
static void print_access(lamna_buffer *out, const lamna_dispatch *dispatch,
                         const lamna_sheet *sheet, size_t item, int64_t vector) {
    const lamna_dtype dtype = lamna_sheet_item(dispatch, item)->dtype;
    const bool whole = sheet->strides[item] == 1 && lamna_sheet_aligned(sheet, item, dtype, vector);
    lamna_sheet_print_offset(sheet, item, out);
    lamna_print(out, ", %d, V, Index(%" PRId64 "), %s", dtype, sheet->strides[item],
                whole ? "true" : "false");
}

static void print_evaluate(lamna_kernel *kernel, const lamna_formula *formula) {
    lamna_buffer *out = &kernel->source;
    lamna_print(out, "FUNCTION Values evaluate(Operands o, Values it) {\n"
                     "    UNROLL for (int i = 0; i < V; i++) {\n");
    for (int i = 0; i < formula->count; i++) {
        const lamna_term *term = &formula->terms[i];
        lamna_print(out, "        const float t%d = ", i);
        if (term->fn == LAMNA_FN_RESULT)
            lamna_print(out, "it.at[i]");
        else if (term->fn == LAMNA_FN_OPERAND)
            lamna_print(out, "o.x[%d].at[i]", term->a);
        else if (term->fn == LAMNA_FN_NUMBER)
            lamna_print(out, "uintBitsToFloat(0x%08Xu) /* %g */", lamna_float_bits(term->number),
                        term->number);
        else
            lamna_source_call(out, term);
        lamna_print(out, ";\n");
    }
    lamna_print(out, "        it.at[i] = t%d;\n    }\n    return it;\n}\n\n", formula->count - 1);
}

void lamna_portable_formula(lamna_kernel *kernel, const lamna_dispatch *dispatch,
                            const lamna_sheet *sheet, int64_t vector) {
    lamna_buffer *out = &kernel->source;
    lamna_print(out,
                "\nconst int V = %" PRId64 ";\nconst bool BY_COLUMN = %s;\n\n"
                "struct Operands {\n    Values x[%zu];\n};\n\n"
                "FUNCTION Operands fetch(WITH Index row, Index column) {\n    Operands o;\n",
                vector, lamna_sheet_by_column(sheet) ? "true" : "false", sheet->count);
    for (size_t item = 1; item < sheet->count; item++) {
        lamna_print(out, "    o.x[%zu] = read_values(OPERAND(%td), ", item - 1,
                    lamna_sheet_item(dispatch, item) - dispatch->operands);
        print_access(out, dispatch, sheet, item, vector);
        lamna_print(out, ");\n");
    }
    lamna_print(out, "    return o;\n}\n\n");
    print_evaluate(kernel, dispatch->formula);
    lamna_print(out, "FUNCTION void finish(WITH Index row, Index column, Operands o, Values it) {\n"
                     "    write_values(RESULT, ");
    print_access(out, dispatch, sheet, 0, vector);
    lamna_print(out, ", evaluate(o, it));\n}\n");
}

bool lamna_print_portable(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_kernel kernels[LAMNA_MOST_KERNELS], lamna_error *err) {
    if (lamna_print_portable_decoding(dispatch, target, kernels)) return true;
    switch (dispatch->op) {
    case LAMNA_OP_FILTER:
    case LAMNA_OP_WARP: lamna_print_portable_sampling(dispatch, target, kernels); return true;
    case LAMNA_OP_FLOOD: lamna_print_portable_flood(dispatch, target, kernels); return true;
    case LAMNA_OP_MATMUL:
    case LAMNA_OP_CONV:
    case LAMNA_OP_ATTENTION: return lamna_print_tiles(dispatch, target, kernels, err);
    default: return lamna_print_streaming(dispatch, target, kernels, err);
    }
}

#include "kernels/source.h"

#include "base/file.h"

#include <inttypes.h>

void lamna_source_begin(lamna_kernel *kernel, const char *name, int64_t threads, lamna_dtype dtype,
                        const lamna_dispatch *dispatch) {
    const char *type = lamna_dtype_name(dtype);
    const bool narrow = lamna_dtype_is_float(dispatch->result.dtype) &&
                        lamna_dtype_size(dispatch->result.dtype) <= 2;
    kernel->name = name;
    kernel->threads = (uint32_t)threads;
    kernel->grid[0] = kernel->grid[1] = kernel->grid[2] = 1;
    lamna_print(&kernel->source, "#define NAME %s\n#define ELEMENT %s\n#define TYPE \"%s\"\n", name,
                type, type);
    LAMNA_DEFINE(kernel, {"THREADS", threads}, {"EXACT", dispatch->attributes.exact},
                 {"COARSE", narrow && !dispatch->attributes.exact});
}

void lamna_source_define(lamna_kernel *kernel, const lamna_definition *definitions, size_t count) {
    for (size_t i = 0; i < count; i++)
        lamna_print(&kernel->source, "#define %s %" PRId64 "\n", definitions[i].name,
                    definitions[i].value);
}

void lamna_source_add(lamna_kernel *kernel, const char *text) {
    lamna_print(&kernel->source, "\n%s", text);
}

bool lamna_kernel_dump(const lamna_buffer *source, const char *name, const char *extension,
                       const char *dump, lamna_error *err) {
    if (!dump) return true;
    const lamna_hash hash = lamna_hash_bytes((lamna_hash){0}, source->data, source->size);
    char *path =
        lamna_format(err, "%s.%s-%.8s.%s", dump, name, lamna_hash_hex(hash).text, extension);
    bool ok = path && lamna_file_write(path, source->data, source->size, LAMNA_DISPOSABLE, err);
    lamna_free(path);
    return ok;
}

// wgmma names each of its registers, so its text depends on the tile.
void lamna_source_wgmma(lamna_kernel *kernel, const char *name, int64_t width,
                        lamna_wgmma_form form) {
    const bool from_registers = form >= LAMNA_WGMMA_REGISTERS, fp8 = form == LAMNA_WGMMA_FP8;
    lamna_buffer *out = &kernel->source;
    const int sums = (int)width / 2;
    lamna_print(out,
                "#define %s(d, a, b, add) asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %%%d, 0;"
                " wgmma.mma_async.sync.aligned.m64n%d%s {",
                name, sums, (int)width,
                fp8 ? "k32.f32.e4m3.e4m3" : "k16.f32.\" TYPE \".\" TYPE \"");
    for (int i = 0; i < sums; i++) lamna_print(out, "%s%%%d", i ? ", " : "", i);
    if (from_registers)
        lamna_print(out, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, p, 1, 1, %d; }\" :", sums + 2,
                    sums + 3, sums + 4, sums + 5, sums + 1, form == LAMNA_WGMMA_TURNED);
    else
        lamna_print(out, "}, %%%d, %%%d, p, 1, 1%s; }\" :", sums + 2, sums + 1,
                    fp8 ? "" : ", 0, 0");
    for (int i = 0; i < sums; i++) lamna_print(out, "%s \"+f\"(d[%d])", i ? "," : "", i);
    lamna_print(out, " : \"r\"((int)(add)), \"l\"(b), %s)\n",
                from_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}

static int64_t reach(const lamna_operand *operand) {
    const int64_t last = lamna_layout_reach(&operand->layout);
    return (last + 1) * (int64_t)lamna_dtype_size(operand->dtype);
}

void lamna_source_index(lamna_kernel *kernel, const lamna_dispatch *dispatch) {
    int64_t most = reach(&dispatch->result);
    for (size_t i = 0; i < dispatch->operand_count; i++)
        most = LAMNA_MAX(most, reach(&dispatch->operands[i]));
    lamna_print(&kernel->source, "#define Index %s\n", most <= INT32_MAX ? "u32" : "u64");
}

// Formulas.

const lamna_operand *lamna_sheet_item(const lamna_dispatch *dispatch, size_t item) {
    return item ? &dispatch->operands[lamna_op_own_operands(dispatch->op) + item - 1]
                : &dispatch->result;
}

lamna_sheet lamna_sheet_of(const lamna_dispatch *dispatch) {
    lamna_sheet sheet = {.count =
                             1 + dispatch->operand_count - lamna_op_own_operands(dispatch->op)};
    for (size_t i = 0; i < sheet.count; i++) sheet.rows[i] = lamna_sheet_item(dispatch, i)->layout;
    if (dispatch->op == LAMNA_OP_MAP) lamna_layouts_coalesce(sheet.rows, sheet.count);

    sheet.width = lamna_shape_dim(sheet.rows[0].shape, -1);
    for (size_t i = 0; i < sheet.count; i++)
        sheet.strides[i] = sheet.rows[i].strides[--sheet.rows[i].shape.rank];
    lamna_layouts_coalesce(sheet.rows, sheet.count);
    sheet.row_count = lamna_shape_count(sheet.rows[0].shape);
    return sheet;
}

static bool varies_by_row(const lamna_layout *rows, int axis) {
    return rows->shape.dims[axis] > 1 && rows->strides[axis] != 0;
}

bool lamna_sheet_by_column(const lamna_sheet *sheet) {
    for (size_t item = 1; item < sheet->count; item++)
        for (int i = 0; i < sheet->rows[item].shape.rank; i++)
            if (varies_by_row(&sheet->rows[item], i)) return false;
    return true;
}

bool lamna_sheet_aligned(const lamna_sheet *sheet, size_t item, lamna_dtype dtype, int64_t vector) {
    const lamna_layout *rows = &sheet->rows[item];
    const int64_t unit = LAMNA_MIN(vector, 16 / (int64_t)lamna_dtype_size(dtype));
    for (int i = 0; i < rows->shape.rank; i++)
        if (varies_by_row(rows, i) && rows->strides[i] % unit) return false;
    return rows->offset % unit == 0;
}

void lamna_sheet_print_offset(const lamna_sheet *sheet, size_t item, lamna_buffer *out) {
    const lamna_layout *rows = &sheet->rows[item], units = lamna_layout_dense(rows->shape);
    lamna_print(out, "(column * %" PRId64, sheet->strides[item]);
    for (int i = 0; i < rows->shape.rank; i++) {
        if (!varies_by_row(rows, i)) continue;
        lamna_print(out, " + row / %" PRId64, units.strides[i]);
        if (i > 0) lamna_print(out, " %% %" PRId64, rows->shape.dims[i]);
        lamna_print(out, " * %" PRId64, rows->strides[i]);
    }
    lamna_print(out, ")");
}

// "STRIDE, ALIGNED>(start + ...": the rest of a call to load or store.
static void print_access(lamna_buffer *out, const lamna_dispatch *dispatch,
                         const lamna_sheet *sheet, size_t item, int64_t vector) {
    const lamna_operand *operand = lamna_sheet_item(dispatch, item);
    lamna_print(out, "%" PRId64 ", %d>((%s%s *)", sheet->strides[item],
                lamna_sheet_aligned(sheet, item, operand->dtype, vector), item ? "const " : "",
                lamna_dtype_name(operand->dtype));
    if (item)
        lamna_print(out, "a.operands[%td] + ", operand - dispatch->operands);
    else
        lamna_print(out, "a.result + ");
    lamna_sheet_print_offset(sheet, item, out);
}

void lamna_source_call(lamna_buffer *out, const lamna_term *term) {
    lamna_print(out, "fn_%s(t%d", lamna_fn_name(term->fn), term->a);
    if (lamna_fn_arity(term->fn) == 2) lamna_print(out, ", t%d", term->b);
    lamna_print(out, ")");
}

static void print_term(lamna_buffer *out, const lamna_term *term) {
    if (term->fn == LAMNA_FN_RESULT)
        lamna_print(out, "it[i]");
    else if (term->fn == LAMNA_FN_OPERAND)
        lamna_print(out, "widen(o.x%d.at[i])", term->a);
    else if (term->fn == LAMNA_FN_NUMBER)
        lamna_print(out, "__uint_as_float(0x%08X) /* %g */", lamna_float_bits(term->number),
                    term->number);
    else
        lamna_source_call(out, term);
}

void lamna_source_terms(lamna_kernel *kernel, const lamna_formula *formula) {
    lamna_buffer *out = &kernel->source;
    lamna_print(out, "    float values[V];\n    UNROLL for (int i = 0; i < V; i++) {\n");
    for (int i = 0; i < formula->count; i++) {
        lamna_print(out, "        const float t%d = ", i);
        print_term(out, &formula->terms[i]);
        lamna_print(out, ";\n");
    }
    lamna_print(out, "        values[i] = t%d;\n    }\n", formula->count - 1);
}

void lamna_source_formula(lamna_kernel *kernel, const lamna_dispatch *dispatch,
                          const lamna_sheet *sheet, int64_t vector) {
    lamna_buffer *out = &kernel->source;
    bool settled = true;
    lamna_print(out, "\nconstexpr int V = %" PRId64 ";\n\nstruct Operands {\n", vector);
    for (size_t item = 1; item < sheet->count; item++) {
        lamna_print(out, "    Vector<%s, V> x%zu;\n",
                    lamna_dtype_name(lamna_sheet_item(dispatch, item)->dtype), item - 1);
        settled &= lamna_sheet_item(dispatch, item)->settled;
    }
    lamna_print(out, "};\n\nconstexpr bool BY_COLUMN = %d, SETTLED = %d;\n\n",
                lamna_sheet_by_column(sheet), settled);

    lamna_print(out, "INLINE Operands fetch(const Arguments &a, Index row, Index column) {\n"
                     "    return {\n");
    for (size_t item = 1; item < sheet->count; item++) {
        lamna_print(out, "        load<V, ");
        print_access(out, dispatch, sheet, item, vector);
        lamna_print(out, "),\n");
    }
    lamna_print(out, "    };\n}\n\n"
                     "INLINE void finish(const Arguments &a, Index row, Index column,\n"
                     "                   const Operands &o, const float (&it)[V]) {\n");
    lamna_source_terms(kernel, dispatch->formula);
    lamna_print(out, "    store<");
    print_access(out, dispatch, sheet, 0, vector);
    lamna_print(out, ", values);\n}\n");
}

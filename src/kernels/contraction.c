// Schedules and prints Hopper's matmul and convolution.
#include "kernels/source.h"

#include <math.h>

typedef struct {
    int64_t rows, width, channels, taps; // `width` is the result's, with all its phases if doubled
    int64_t weight_rows, steps;
} sizes;

static sizes sizes_of(const lamna_dispatch *dispatch) {
    const lamna_shape result = dispatch->result.layout.shape;
    const lamna_shape weights = dispatch->operands[LAMNA_W].layout.shape;
    const int64_t element = (int64_t)lamna_dtype_size(dispatch->operands[LAMNA_W].dtype);
    sizes s = {.width = lamna_shape_dim(result, -1) * (dispatch->attributes.doubles ? 4 : 1),
               .channels = lamna_shape_dim(weights, -1),
               .weight_rows = weights.dims[0]};
    s.rows = lamna_shape_count(result) / s.width;
    s.taps = lamna_shape_count(weights) / s.weight_rows / s.channels;
    s.steps = lamna_ceil_div(s.channels * element, LAMNA_STEP_BYTES) * s.taps;
    return s;
}

bool lamna_wgmma_applies(const lamna_dispatch *dispatch, const lamna_target *target) {
    const lamna_operand *w = &dispatch->operands[LAMNA_W];
    const lamna_dtype wide = w->dtype == LAMNA_F8_E4M3 ? LAMNA_F16 : w->dtype;
    const bool halves_fit = lamna_shape_dim(dispatch->result.layout.shape, -1) % 8 == 0; // if gated
    return (dispatch->result.dtype == wide || dispatch->result.dtype == w->dtype) && halves_fit &&
           lamna_target_has_wgmma(target, (lamna_type){wide, w->layout.shape}) &&
           lamna_wgmma_takes_window(dispatch->op, &dispatch->attributes, w->layout.shape) &&
           sizes_of(dispatch).rows < INT32_MAX / 2;
}

static int warpgroups_of(lamna_hopper_schedule schedule) {
    return schedule.tile_m > 64 ? 2 : 1;
}

static int64_t tiles_of(lamna_hopper_schedule schedule, const sizes *s) {
    return lamna_ceil_div(s->rows, (int64_t)schedule.tile_m * schedule.cluster) * schedule.cluster *
           lamna_ceil_div(s->weight_rows, schedule.tile_n);
}

// A tile has whole heads of one image, and as many as leave registers for their logits.
static bool can_attend(lamna_hopper_schedule schedule, const lamna_dispatch *dispatch,
                       const sizes *s) {
    return schedule.tile_n % LAMNA_PROMPT_DEPTH == 0 && schedule.tile_n <= 3 * LAMNA_PROMPT_DEPTH &&
           schedule.tile_m <= 128 && schedule.splits == 1 &&
           s->rows / dispatch->result.layout.shape.dims[0] % schedule.tile_m == 0;
}

bool lamna_schedule_fits(lamna_hopper_schedule schedule, const lamna_dispatch *dispatch,
                         const lamna_target *target) {
    const sizes s = sizes_of(dispatch);
    const int64_t area = (int64_t)schedule.tile_m * schedule.tile_n, tiles = tiles_of(schedule, &s);
    const lamna_attributes *a = &dispatch->attributes;
    const int box = LAMNA_BOX_BYTES / (int)lamna_dtype_size(dispatch->result.dtype);
    if (area > 128 * 256 || schedule.tile_n % (a->gated ? 2 * box : box) ||
        (a->doubles && s.width / 4 % schedule.tile_n) ||
        (a->attends && !can_attend(schedule, dispatch, &s)) ||
        (a->measures == LAMNA_MOMENTS_OF_ROWS &&
         s.width > (int64_t)LAMNA_ROW_PARTS * schedule.tile_n))
        return false;
    return schedule.splits == 1 ||
           (schedule.cluster == 1 && a->measures != LAMNA_MOMENTS_OF_COLUMNS &&
            schedule.splits <= s.steps && tiles * 8 <= LAMNA_KERNEL_COUNTERS &&
            (size_t)(tiles * area * schedule.splits) * sizeof(float) <= target->workspace_bytes);
}

// In clock cycles, fitted to an H100. bench/schedules.c compares its choices with the fastest.
static double expected_cycles(lamna_hopper_schedule schedule, const sizes *s,
                              const lamna_target *target) {
    const double multiply = (double)schedule.tile_m * schedule.tile_n / 32; // a step's
    const double rows = schedule.tile_m + schedule.tile_n;                  // that a step fetches
    const double items = (double)(tiles_of(schedule, s) * schedule.splits);
    const double waves = ceil(items / target->processors),
                 load = items / waves / target->processors;

    const double step = fmax(fmax(multiply, 250), 2 * rows) + 0.05 * rows * load;
    const double gather = schedule.splits > 1 ? 1000 + (600 + 2.8 * multiply) * schedule.splits : 0;
    const double tile = ceil((double)s->steps / schedule.splits) * step + 500 + multiply + gather;
    return waves * tile + 2 * multiply;
}

// Sharing weights in a cluster makes no kernel faster alone. But a full chip runs at its power
// limit, and there the traffic that it saves is worth a percent.
static bool gains_from_clusters(lamna_hopper_schedule schedule, const sizes *s,
                                const lamna_target *target) {
    return schedule.splits == 1 && schedule.tile_m * schedule.tile_n > 128 * 128 &&
           s->steps >= 20 && s->rows % (2 * (int64_t)schedule.tile_m) == 0 &&
           tiles_of(schedule, s) * 10 >= (int64_t)target->processors * 9;
}

lamna_hopper_schedule lamna_schedule_choose(const lamna_dispatch *dispatch,
                                            const lamna_target *target) {
    static const int splits[] = {1, 2, 3, 4, 6, 8, 12};
    if (target->schedule && lamna_schedule_fits(*target->schedule, dispatch, target))
        return *target->schedule;

    const sizes s = sizes_of(dispatch);
    lamna_hopper_schedule best = {0};
    double least = INFINITY;
    for (int m = 64; m <= 256; m *= 2)
        for (int n = 32; n <= 256; n += 32)
            for (size_t i = 0; i < LAMNA_COUNT(splits); i++) {
                const lamna_hopper_schedule schedule = {m, n, 1, splits[i]};
                double cycles = expected_cycles(schedule, &s, target);
                if (cycles < least && lamna_schedule_fits(schedule, dispatch, target))
                    best = schedule, least = cycles;
            }
    if (gains_from_clusters(best, &s, target)) best.cluster = 2;
    return best;
}

// Of the first so many.
static int64_t shortcut_steps(const lamna_dispatch *dispatch, int count) {
    int64_t steps = 0;
    for (int i = 0; i < count && i < dispatch->attributes.shortcuts; i++)
        steps += lamna_ceil_div(lamna_shortcut_of(dispatch, i)[LAMNA_W].layout.shape.dims[1] * 2,
                                LAMNA_STEP_BYTES);
    return steps;
}

static void add_prompt(const lamna_dispatch *dispatch, lamna_kernel *kernel) {
    LAMNA_DEFINE(kernel, {"KEYS", dispatch->operands[LAMNA_PROMPT_KEYS].layout.shape.dims[1]},
                 {"LENGTH", LAMNA_PROMPT_LENGTH});
    lamna_source_wgmma(kernel, "WGMMA_SCORES", LAMNA_PROMPT_LENGTH, LAMNA_WGMMA_REGISTERS);
    lamna_source_wgmma(kernel, "WGMMA_VALUES", LAMNA_PROMPT_DEPTH, LAMNA_WGMMA_TURNED);
    lamna_source_add(kernel, lamna_cuda_contraction_prompt);
}

void lamna_print_wgmma(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_hopper_schedule schedule, lamna_kernel *kernel) {
    const sizes s = sizes_of(dispatch);
    const lamna_attributes *attributes = &dispatch->attributes;
    const lamna_operand *image_bias = &dispatch->operands[LAMNA_IMAGE_BIAS];
    const lamna_shape result = dispatch->result.layout.shape;
    const bool conv = dispatch->op == LAMNA_OP_CONV;
    const bool fp8 = dispatch->operands[LAMNA_W].dtype == LAMNA_F8_E4M3;
    const bool of_columns = attributes->measures == LAMNA_MOMENTS_OF_COLUMNS;
    const size_t result_size = lamna_dtype_size(dispatch->result.dtype);
    const int groups = warpgroups_of(schedule), group_rows = schedule.tile_m / groups;

    int64_t image_rows = s.rows / result.dims[0], image_pitch = 0;
    if (image_bias->region && result.dims[0] > 1) image_pitch = image_bias->layout.strides[0];

    // Large tiles need the feeder's registers, and only a whole warpgroup can give them up.
    const bool lends = groups == 2 && schedule.tile_m * schedule.tile_n >= 128 * 128;
    const size_t fixed = (size_t)schedule.tile_m * (size_t)schedule.tile_n * result_size /
                             (attributes->gated ? 2 : 1) +
                         256;
    size_t stage = (size_t)(schedule.tile_m + schedule.tile_n) * LAMNA_STEP_BYTES;
    if (attributes->attends) // a stage also holds a head's keys and values
        stage = LAMNA_MAX(stage, (size_t)2 * LAMNA_PROMPT_LENGTH * LAMNA_STEP_BYTES);
    const size_t stages = LAMNA_MIN((target->shared_bytes - fixed) / stage, 8);

    lamna_source_begin(kernel, lamna_op_name(dispatch->op),
                       groups * 128 + (lends || of_columns ? 128 : 32),
                       fp8 ? LAMNA_F16 : dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"TILE_M", schedule.tile_m}, {"TILE_N", schedule.tile_n},
                 {"GROUPS", groups}, {"STAGES", (int64_t)stages}, {"CLUSTER", schedule.cluster},
                 {"SPLIT", schedule.splits > 1}, {"LENDS_REGISTERS", lends}, {"CONV", conv},
                 {"GATED", attributes->gated}, {"IMAGE_BIAS", image_bias->region != 0},
                 {"RAGGED", image_pitch && image_rows % group_rows}, {"FP8", fp8},
                 {"GIVES_FP8", result_size == 1}, {"DOUBLES", attributes->doubles},
                 {"MEASURED", attributes->measured}, {"MEASURES_COLUMNS", of_columns},
                 {"MEASURES_ROWS", attributes->measures == LAMNA_MOMENTS_OF_ROWS},
                 {"RESIDUAL", dispatch->operands[LAMNA_RESIDUAL].region != 0},
                 {"STAGE_BYTES", (int64_t)stage}, {"ATTENDS", attributes->attends},
                 {"SHORTCUTS", attributes->shortcuts > 0});
    lamna_print(&kernel->source, "#define ACTIVATION fn_%s\n",
                lamna_fn_name(attributes->activation));
    lamna_source_wgmma(kernel, "WGMMA", schedule.tile_n,
                       fp8 ? LAMNA_WGMMA_FP8 : LAMNA_WGMMA_SHARED);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_hopper);
    lamna_source_add(kernel, lamna_cuda_contraction_tiles);
    lamna_source_add(kernel, lamna_cuda_contraction_epilogue);
    if (attributes->attends) add_prompt(dispatch, kernel);
    lamna_source_add(kernel, lamna_cuda_contraction);

    const int64_t resident = target->processors / schedule.cluster * (int64_t)schedule.cluster;
    kernel->grid[0] = (uint32_t)LAMNA_MIN(tiles_of(schedule, &s) * schedule.splits, resident);
    kernel->shared_bytes = (uint32_t)(stages * stage + fixed);

    // The twin of Sizes in cuda/contraction_tiles.cu.
    const int64_t numbers[] = {
        s.rows,
        s.width,
        s.channels,
        s.taps,
        schedule.splits,
        image_rows,
        image_pitch,
        conv ? result.dims[1] >> attributes->doubles : 1,
        conv ? result.dims[2] >> attributes->doubles : 1,
        conv ? dispatch->operands[LAMNA_W].layout.shape.dims[2] : 1,
        attributes->stride,
        attributes->pad,
        dispatch->operands[LAMNA_W].settled,
        lamna_float_bits(attributes->epsilon),
        shortcut_steps(dispatch, 1),
        shortcut_steps(dispatch, LAMNA_MOST_SHORTCUTS),
    };
    for (size_t i = 0; i < LAMNA_COUNT(numbers); i++) kernel->numbers[i] = (int32_t)numbers[i];
}

// Times every plausible schedule of each matmul and convolution in a profile, on a Hopper GPU,
// beside NVIDIA's library and beside the schedule that the cost model chooses. Shortcuts and
// attention to a prompt are left out of the dispatches that have them.
//
//     lamna bench sdxl-step --profile 2>&1 | build/schedules [FILE_FOR_EVERY_TIMING]
#include "compile/lower.h"
#include "device/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>

enum { COPIES = 4, REGION_BYTES = 300 << 20 }; // of the weights, so that large ones miss the cache
enum { X = 1, RESULT, ADDENDS, WEIGHTS, REGIONS = WEIGHTS + COPIES };

typedef struct {
    char title[160];
    int runs;
    lamna_operand operands[COPIES][LAMNA_CONTRACTION_OPERANDS];
    lamna_dispatch dispatches[COPIES];
} problem;

typedef struct {
    const problem *problem;
    lamna_hopper_schedule schedule;
    lamna_gpu_kernel kernel; // held, so that it is compiled once and in parallel
} candidate;

static lamna_error error;
static lamna_cuda *cuda;
static lamna_address regions[REGIONS];
static LAMNA_LIST(problem *) problems;
static LAMNA_LIST(candidate) candidates;

static void check(bool ok) {
    if (ok) return;
    (void)fprintf(stderr, "schedules: %s\n", error.message);
    exit(EXIT_FAILURE);
}

static lamna_shape read_shape(char **text) {
    lamna_shape shape = {0};
    for (*text = strchr(*text, '['); **text != ']' && shape.rank < LAMNA_MAX_RANK;)
        shape.dims[shape.rank++] = strtoll(*text + 1, text, 10);
    return shape;
}

static lamna_operand dense(uint32_t region, lamna_shape shape) {
    return (lamna_operand){region, LAMNA_F16, lamna_layout_dense(shape),
                           .settled = region >= WEIGHTS};
}

static void fill_in(problem *p, bool conv) {
    char *text = p->title;
    const lamna_shape x = read_shape(&text), w = read_shape(&text);
    const bool gated = strstr(text, "gated");
    lamna_attributes attributes = {1, .gated = gated, .activation = gated ? LAMNA_FN_GELU : 0};
    lamna_shape result = x;
    result.dims[x.rank - 1] = w.dims[0] / (1 + gated);
    if (conv) attributes.stride = strstr(text, "/2") ? 2 : 1, attributes.pad = 1;
    for (int i = 1; conv && i <= 2; i++)
        result.dims[i] = (x.dims[i] + 2 - w.dims[i]) / attributes.stride + 1;

    for (uint32_t i = 0; i < COPIES; i++) {
        lamna_operand *operands = p->operands[i];
        operands[LAMNA_X] = dense(X, x);
        operands[LAMNA_W] = dense(WEIGHTS + i, w);
        if (strstr(text, "+bias")) operands[LAMNA_BIAS] = dense(ADDENDS, LAMNA_SHAPE(w.dims[0]));
        if (strstr(text, "+residual")) operands[LAMNA_RESIDUAL] = dense(ADDENDS, result);
        p->dispatches[i] = (lamna_dispatch){conv ? LAMNA_OP_CONV : LAMNA_OP_MATMUL, attributes,
                                            .result = dense(RESULT, result), .operands = operands,
                                            .operand_count = LAMNA_CONTRACTION_OPERANDS};
        lamna_dispatch_cost(&p->dispatches[i]);
    }
}

// A line of a profile: "ms share runs ... conv f16 [2, 64, 64, 320] x [320, 3, 3, 320] +bias
// (...)".
static void read_line(char *line) {
    char *conv = strstr(line, "conv f16 ["), *title = conv ? conv : strstr(line, "matmul f16 [");
    if (!title || !strstr(title, "(wgmma") || strstr(title, "doubled") || !strchr(line, '%'))
        return;
    problem *p = lamna_alloc(1, sizeof *p, &error);
    check(p && LAMNA_PUSH(problems, &error, p));
    p->runs = (int)strtol(strchr(line, '%') + 1, NULL, 10);
    (void)snprintf(p->title, sizeof p->title, "%.*s", (int)strcspn(title, "("), title);
    fill_in(p, conv);
}

static void list_candidates(const problem *p) {
    const lamna_target *target = &cuda->gpu.base.target;
    const lamna_shape result = p->dispatches[0].result.layout.shape;
    const int64_t rows = lamna_shape_count(result) / lamna_shape_dim(result, -1);
    const int64_t outputs = p->operands[0][LAMNA_W].layout.shape.dims[0];
    static const int teams[][2] = {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}, {1, 12}};
    for (int m = 64; m <= 256; m *= 2)
        for (int n = 32; n <= 256 && n < outputs + 32; n += 32)
            for (size_t i = 0; i < LAMNA_COUNT(teams); i++) {
                const lamna_hopper_schedule s = {m, n, teams[i][0], teams[i][1]};
                const int64_t blocks =
                    lamna_ceil_div(rows, m) * lamna_ceil_div(outputs, n) * s.splits;
                const bool small = m * n < 128 * 128 && n < outputs;
                if (m < rows + 64 && lamna_schedule_fits(s, p->dispatches, target) &&
                    (blocks <= target->processors || s.splits == 1) &&
                    (blocks <= 3 * (int64_t)target->processors || !small))
                    check(LAMNA_PUSH(candidates, &error, (candidate){p, s}));
            }
}

static void compile(void *context, size_t index) {
    candidate *c = &((candidate *)context)[index];
    lamna_print_wgmma(c->problem->dispatches, &cuda->gpu.base.target, c->schedule,
                      &c->kernel.printed);
    (void)lamna_gpu_kernel_load(lamna_gpu_enter(&cuda->gpu.base), &c->kernel, NULL, false, NULL);
}

// In microseconds; with no schedule, by the library.
static double measure(const problem *p, const lamna_hopper_schedule *schedule) {
    const lamna_program program = {LAMNA_STAGE_LOAD, p->dispatches, COPIES};
    if (!schedule && p->dispatches[0].attributes.gated) return 0;
    cuda->gpu.base.target.schedule = schedule;
    cuda->gpu.base.target.has_wgmma = schedule != NULL;
    lamna_exec *exec;
    double seconds[COPIES];
    check(lamna_gpu_prepare(&cuda->gpu.base, &program, NULL, &exec, &error) &&
          lamna_gpu_bind(exec, regions, &error) && lamna_gpu_time(exec, seconds, &error));
    lamna_gpu_discard(exec);
    cuda->gpu.base.target.schedule = NULL;
    return seconds[0] * 1e6;
}

static void fill_random(__attribute__((unused)) void *context, void *to, size_t offset,
                        size_t bytes) {
    uint64_t state = offset;
    for (size_t i = 0; i < bytes / 2; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((uint16_t *)to)[i] = (uint16_t)((state >> 48 & 0x8FFF) | 0x3000); // ±(1/8 to 2)
    }
}

int main(int argc, char **argv) {
    lamna_device *device;
    FILE *log = argc > 1 ? fopen(argv[1], "we") : NULL;
    check(lamna_device_open("cuda", &device, &error));
    cuda = (lamna_cuda *)lamna_gpu_enter(device);
    for (int i = X; i < REGIONS; i++)
        check(device->backend->alloc(device, REGION_BYTES, &regions[i], &error) &&
              lamna_gpu_upload(device, &(lamna_upload){regions[i], REGION_BYTES, fill_random}, 1,
                               &error));
    for (char line[512]; fgets(line, sizeof line, stdin);) read_line(line);
    for (size_t i = 0; i < problems.count; i++) list_candidates(problems.items[i]);
    lamna_parallel(candidates.count, 0, compile, candidates.items);

    double totals[3] = {0};
    printf("%9s %9s %9s  microseconds\n", "library", "chosen", "fastest");
    for (size_t i = 0; i < problems.count; i++) {
        const problem *p = problems.items[i];
        lamna_hopper_schedule best = lamna_schedule_choose(p->dispatches, &device->target);
        double times[3] = {measure(p, NULL)};
        times[1] = times[2] = measure(p, &best);
        for (size_t j = 0; j < candidates.count; j++) {
            const lamna_hopper_schedule *s = &candidates.items[j].schedule;
            if (candidates.items[j].problem != p) continue;
            double time = measure(p, s);
            if (time < times[2]) times[2] = time, best = *s;
            if (log)
                (void)fprintf(log, "%s;%d;%d;%d;%d;%d;%.2f\n", p->title, p->runs, s->tile_m,
                              s->tile_n, s->cluster, s->splits, time);
        }
        printf("%9.1f %9.1f %9.1f  %dx%d, cluster %d, splits %d: %d of %s\n", times[0], times[1],
               times[2], best.tile_m, best.tile_n, best.cluster, best.splits, p->runs, p->title);
        for (int j = 0; times[0] > 0 && j < 3; j++) totals[j] += times[j] * p->runs;
    }
    printf("%9.0f %9.0f %9.0f  in all, but for the gated ones\n", totals[0], totals[1], totals[2]);
    return log && fclose(log) != 0;
}

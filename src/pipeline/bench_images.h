// The benchmark of image operations.
#pragma once

#include <lamna/bench.h>

enum { LAMNA_IMAGE_TRIALS = 16 };

// Runs trial number `index` through the public API, and fills seconds[runs] with the time of one
// operation. `bytes` is the least that it must read and write, under the name of its rate.
bool lamna_bench_image_trial(lamna_session *session, size_t index, double *seconds, size_t runs,
                             lamna_figure *bytes, lamna_error *err);

// The sample model on `ref`, for a whole group of tests.
#pragma once

#include <lamna/lamna.h>

extern lamna_session *sample_session;
extern lamna_model *sample;

// The group's set-up and tear-down.
int open_sample(void **state);
int close_sample(void **state);

// A trial's builder that draws a graph from the trial's seed: views, arithmetic, norms,
// contractions and attention over inputs of every stage, with shared, repeated and dead values.
#pragma once

#include "check/trial.h"

void random_graph(trial *t);

// A set of named tensors. Its files are mapped, never read whole.
//
//     lamna_tensors_open("style.safetensors", &set, err);
//     const lamna_tensor *alpha = lamna_tensors_find(set, "to_q.alpha");
//     recipe.weights = lamna_tensors_source(set);
//     lamna_tensors_close(set);
//
// Any number of threads may read a set.
#pragma once

#include "runtime/engine.h"

#include <jansson.h>

typedef struct {
    const char *name;
    lamna_shape shape;
    lamna_host_tensor host; // read it with lamna_tensor_read(), since `data` may be NULL
} lamna_tensor;

// Writes `count` elements from `first` on, in row-major order, as `dtype`.
void lamna_tensor_read(const lamna_host_tensor *tensor, void *to, lamna_dtype dtype, size_t first,
                       size_t count);

typedef struct lamna_tensors lamna_tensors;

// Opens one file, under the names that it stores. Its format is found from its bytes. A pickle's
// nested dictionaries give dotted names, such as "string_to_param.*".
bool lamna_tensors_open(const char *path, lamna_tensors **out, lamna_error *err);
lamna_tensors *lamna_tensors_retain(lamna_tensors *set); // one more owner, who closes it too
void lamna_tensors_close(lamna_tensors *set);            // accepts NULL

// In the order in which they were stored. A seeded set lists nothing: it makes what is asked for.
size_t lamna_tensors_count(const lamna_tensors *set);
const lamna_tensor *lamna_tensors_at(const lamna_tensors *set, size_t index);
const lamna_tensor *lamna_tensors_find(const lamna_tensors *set, const char *name); // or NULL

// Whether one of its files has been written to, or replaced, since it was opened. Accepts NULL.
bool lamna_tensors_are_outdated(const lamna_tensors *set);

const char *lamna_tensors_origin(const lamna_tensors *set); // the path, for messages
// An object of strings: a safetensors file's "__metadata__", or a pickle's plain values.
const json_t *lamna_tensors_metadata(const lamna_tensors *set);

// Its `find` names a tensor that is missing or of another shape. Trailing axes of 1 do not count,
// so a 1x1 convolution serves as a linear layer and the reverse. Valid while the set is open.
lamna_weight_source lamna_tensors_source(lamna_tensors *set);

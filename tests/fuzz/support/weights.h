// The body of the targets for files of weights.
#pragma once

#include "support/fuzz.h"

#include "weights/formats.h"
#include "weights/identify.h"
#include "weights/network.h"

#include <stdlib.h>

// A tensor that reaches outside the input shows at one of its ends.
static void read_ends(const lamna_tensors *set) {
    for (size_t i = 0; set && i < lamna_tensors_count(set); i++) {
        const lamna_tensor *tensor = lamna_tensors_at(set, i);
        float values[24];
        size_t count = (size_t)lamna_shape_count(tensor->shape),
               end = LAMNA_MIN(count, LAMNA_COUNT(values));
        lamna_tensor_read(&tensor->host, values, LAMNA_F32, 0, end);
        lamna_tensor_read(&tensor->host, values, LAMNA_F32, count - end, end);
    }
}

static int fuzz_reader(bool (*read)(lamna_tensors *, lamna_mapping, lamna_error *),
                       const uint8_t *data, size_t size) {
    lamna_error err = {0};
    lamna_tensors *set = lamna_tensors_new("input", &err);
    if (set && read(set, (lamna_mapping){data, size}, &err)) {
        read_ends(set);
        lamna_identify_kind(set);
        for (lamna_part part = 0; part <= LAMNA_PART_TEXT_ENCODER; part++) {
            lamna_found_network found;
            lamna_network_find(set, (lamna_network_query){part, .bare = true}, &found, &err);
            read_ends(found.tensors);
            lamna_tensors_close(found.tensors);
        }
    } else if (err.code == LAMNA_OK || !err.message[0]) {
        abort(); // every refusal says why
    }
    lamna_tensors_close(set);
    return 0;
}

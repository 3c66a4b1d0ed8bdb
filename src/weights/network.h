// Finding one network among a file's tensors, and giving it diffusers' names and shapes.
#pragma once

#include "weights/checkpoint.h"

typedef struct {
    lamna_part part;
    bool bare; // the file is this network's own, so its names may have no prefix
    bool ema;  // the UNet's averaged copy
} lamna_network_query;

typedef struct {
    lamna_tensors *tensors; // NULL where the file has no such network
    const char *prefix;     // under which it was found
    bool original;          // whether it had the original names
} lamna_found_network;

bool lamna_network_find(lamna_tensors *file, lamna_network_query query, lamna_found_network *out,
                        lamna_error *err);

// Whether the file is a checkpoint, whole or not.
bool lamna_holds_unet(const lamna_tensors *file);

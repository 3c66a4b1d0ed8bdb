// The schedules that tuning has found for a kind of card, in "tuning" of the cache folder.
#pragma once

#include "device/device.h"

// Gives the plan's dispatches their stored schedules; or $LAMNA_TILES, where that is set. A missing
// or damaged file holds none, and a schedule that does not fit is passed over when it is printed.
bool lamna_tuning_apply(const lamna_device *device, lamna_plan *plan, lamna_error *err);

// `dispatch` is a description. A NULL schedule leaves it to the cost model again.
bool lamna_tuning_store(const lamna_device *device, const char *dispatch, const char *schedule,
                        lamna_error *err);

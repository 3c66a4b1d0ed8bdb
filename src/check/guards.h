// Wraps a device's back end so that stray reads and writes show: memory starts as NaN, and the
// bytes after each allocation and each kept region must never change.
#pragma once

#include "device/device.h"

// Call it before the device allocates anything. One device has guards at a time.
void guards_install(lamna_device *device);

// These three do nothing on other devices, and are called in this order by the device's one user.
void guards_watch(lamna_device *device, const lamna_plan *plan); // before it is placed
bool guards_poison_arena(lamna_device *device, lamna_error *err);
bool guards_check(lamna_device *device, lamna_error *err);

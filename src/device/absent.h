// A card that is not in the machine. Plans are compiled for it, and its kernels printed, as for a
// real one; but nothing runs, and reading a result fails with LAMNA_NOT_RUN.
#pragma once

#include "device/device.h"

// `backend` prints the kernels.
bool lamna_absent_open(const lamna_backend *backend, const lamna_card *card, lamna_device **out,
                       lamna_error *err);

// The running program: where it is, and how large it has grown.
#pragma once

#include "base/error.h"

#include <stddef.h>

// The folder of the file that this code runs from, which is the program or the shared library, with
// links resolved. The caller frees it.
char *lamna_program_folder(lamna_error *err);

// The bytes of its own that are in memory, without mapped files; 0 where the system does not say.
size_t lamna_program_memory(void);

// For a program that runs for weeks, so that its size follows what it holds and not what it once
// held. Call it once before any work, and then every so often from one thread; it acts every few
// seconds.
void lamna_program_stay_lean(void);

// After the first of those calls and before any thread starts, for a program whose threads mostly
// wait: they then share one heap, and large blocks stay out of it.
void lamna_program_share_heap(void);

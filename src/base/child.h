// Running another program, with no shell between.
#pragma once

#include "base/buffer.h"

// `words` ends with NULL, and its first is looked for on the PATH. The program reads `input`, and
// what it writes is appended to `output` and `complaints`. Fails with LAMNA_UNAVAILABLE if it does
// not start. Its exit status is not told, since an application may reap its children itself.
bool lamna_child_run(const char *const *words, const char *input, lamna_buffer *output,
                     lamna_buffer *complaints, lamna_error *err);

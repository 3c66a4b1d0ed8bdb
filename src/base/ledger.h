// A file that several processes add records to.
#pragma once

#include "base/error.h"

// Appends the record whole or not at all, after `header` if the file is new. Fails with LAMNA_BUSY
// where the file starts with anything else. Up to 4 MiB, past which copying would cost too much,
// not even a kill leaves part of a record.
bool lamna_ledger_append(const char *path, const char *header, const char *record,
                         lamna_error *err);

// Standard error: notices, and one line of progress below them. On a terminal that line is redrawn;
// elsewhere it becomes a few plain lines.
#pragma once

#include "base/error.h"

#include <lamna/session.h>
#include <stdio.h>

// Shows progress, and stops the job on Ctrl-C.
extern const lamna_callbacks lamna_console_callbacks;

// Says a thing once, however often it is asked to. It has the type of the library's callbacks.
void lamna_console_notice(void *unused, const char *text);
// Says it each time, and from any thread.
void lamna_console_tell(void *unused, const char *text);
LAMNA_PRINTF(1) void lamna_console_say(const char *format, ...);
// Writes "?" for each character that would steer a terminal.
void lamna_console_write(FILE *stream, const char *text);

void lamna_console_title(const char *title); // leads the progress line from now on; it is copied
void lamna_console_clear(void);              // takes the progress line away, before other output

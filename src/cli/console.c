#include "cli/console.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/terminal.h"
#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { BAR_WIDTH = 24, REMEMBERED_NOTICES = 64 };

#define REDRAW_SECONDS 0.05
#define PLAIN_LINE_SECONDS 2.0

static struct {
    char title[64];
    bool drawn, started;
    lamna_progress last;
    double began, shown; // when the phase began, and when it was last shown
    uint64_t done_at_start;
    lamna_hash notices[REMEMBERED_NOTICES];
    size_t notice_count;
} console;

void lamna_console_clear(void) {
    if (console.drawn) fputs("\r\033[K", stderr);
    console.drawn = false;
}

void lamna_console_write(FILE *stream, const char *text) {
    while (*text) {
        const unsigned char *at = (const unsigned char *)text;
        while ((*at >= ' ' || *at == '\n' || *at == '\t') && *at != 0x7F &&
               !(*at == 0xC2 && at[1] < 0xA0))
            at++;
        fwrite(text, 1, (size_t)((const char *)at - text), stream);
        if (*at) fputc('?', stream);
        text = (const char *)at + (*at == 0xC2 && at[1] ? 2 : *at != 0);
    }
}

// Messages quote files and pictures from anywhere, whose text must not steer the terminal.
static void put_line(const char *text) {
    static lamna_lock lock = LAMNA_LOCK_INIT;
    lamna_lock_enter(&lock);
    lamna_console_clear();
    lamna_console_write(stderr, text);
    fputc('\n', stderr);
    lamna_lock_leave(&lock);
}

void lamna_console_say(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_line(text);
}

void lamna_console_tell(void *unused, const char *text) {
    (void)unused;
    put_line(text);
}

void lamna_console_notice(void *unused, const char *text) {
    (void)unused;
    lamna_hash hash = lamna_hash_text((lamna_hash){0}, text);
    for (size_t i = 0; i < REMEMBERED_NOTICES; i++)
        if (lamna_hash_equal(console.notices[i], hash)) return;
    console.notices[console.notice_count++ % REMEMBERED_NOTICES] = hash;
    put_line(text);
}

void lamna_console_title(const char *title) {
    snprintf(console.title, sizeof console.title, "%s%s", title, *title ? ": " : "");
}

static void describe_count(const lamna_progress *p, double now, char *out, size_t size) {
    double done = (double)p->done, total = (double)p->total;
    double rate = (done - (double)console.done_at_start) / (now - console.began);
    int used = p->phase == LAMNA_PHASE_DOWNLOAD
                   ? snprintf(out, size, " %.0f/%.0f MB", done / 1e6, total / 1e6)
                   : snprintf(out, size, " %.0f/%.0f", done, total);
    if (now - console.began > 1 && rate > 0 && done < total)
        snprintf(out + used, size - (size_t)used, ", %.0f s left", (total - done) / rate);
}

static void show(const lamna_progress *p, double now, int width) {
    char bar[BAR_WIDTH + 4] = "", count[96] = "", line[256];
    if (p->total > 0) describe_count(p, now, count, sizeof count);
    if (p->total > 0 && width > 0) {
        int full = (int)(BAR_WIDTH * (double)LAMNA_MIN(p->done, p->total) / (double)p->total);
        snprintf(bar, sizeof bar, " [%*s]", BAR_WIDTH, "");
        memset(bar + 2, '#', (size_t)full);
    }
    snprintf(line, sizeof line, "%s%s%s%s", console.title, lamna_phase_name(p->phase), bar, count);
    if (width > 0)
        fprintf(stderr, "\r%.*s\033[K", width - 1, line);
    else
        fprintf(stderr, "%s\n", line);
    console.drawn = width > 0;
    console.shown = now;
}

static void on_progress(void *context, const lamna_progress *p) {
    (void)context;
    double now = lamna_seconds();
    bool begins = !console.started || p->phase != console.last.phase || p->done < console.last.done;
    if (begins) {
        console.began = now;
        console.done_at_start = p->done;
    }
    console.started = true;
    console.last = *p;

    // A log hears of the start of the long phases, and then now and again.
    int width = lamna_terminal_width();
    bool is_long = p->phase == LAMNA_PHASE_DOWNLOAD || p->phase == LAMNA_PHASE_DENOISE;
    if (console.shown == 0 && !width) console.shown = now;
    if ((begins && (width || is_long)) ||
        now - console.shown >= (width ? REDRAW_SECONDS : PLAIN_LINE_SECONDS))
        show(p, now, width);
}

static bool on_cancelled(void *context) {
    (void)context;
    return lamna_interruption() != 0;
}

const lamna_callbacks lamna_console_callbacks = {sizeof(lamna_callbacks), on_progress,
                                                 on_cancelled};

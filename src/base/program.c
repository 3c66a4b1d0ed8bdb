#include "base/program.h"

#include "base/file.h"
#include "base/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

char *lamna_program_folder(lamna_error *err) {
    static const char self[] = "/proc/self/exe";
    char path[PATH_MAX];
    struct link_map *object = NULL; // the program's own has no name
    const bool shared =
        dladdr1(self, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    if (!realpath(shared ? object->l_name : self, path)) {
        lamna_error_system(err, errno, "finding the program's own file");
        return NULL;
    }
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
    return lamna_strdup(path, err);
}

size_t lamna_program_memory(void) {
    static const char field[] = "RssAnon:";
    lamna_buffer status = {0};
    size_t kibibytes = 0;
    if (lamna_file_read("/proc/self/status", 1 << 16, &status, NULL) && strstr(status.data, field))
        kibibytes = strtoull(strstr(status.data, field) + strlen(field), NULL, 10);
    lamna_buffer_release(&status);
    return kibibytes << 10;
}

// Left alone, glibc raises both its thresholds as large blocks are freed, and every thread's heap
// then keeps the most that it ever needed.
void lamna_program_stay_lean(void) {
#ifdef __GLIBC__
    enum { MAPPED_BYTES = 4 << 20, SPARE_BYTES = 256 << 10, SECONDS = 2 };
    static double trimmed;
    if (trimmed == 0) {
        mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
        mallopt(M_TRIM_THRESHOLD, SPARE_BYTES);
    } else if (lamna_seconds() - trimmed < SECONDS) {
        return;
    }
    malloc_trim(0);
    trimmed = lamna_seconds();
#endif
}

void lamna_program_share_heap(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 << 10);
#endif
}

#include "support/test.h"

#include "base/system.h"
#include "device/device.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void assert_refused(bool ok, const lamna_error *err, lamna_code code, const char *words) {
    if (ok) fail_msg("expected a failure about \"%s\"", words);
    if (err->code != code || !strstr(err->message, words))
        fail_msg("expected code %d and \"%s\", got %d: %s", code, words, err->code, err->message);
}

static char scratch[] = "/tmp/lamna-test-XXXXXX";
static lamna_pool paths;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch(void) {
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    lamna_pool_release(&paths);
}

const char *scratch_path(const char *name) {
    if (!paths.newest) {
        assert_non_null(mkdtemp(scratch));
        assert_int_equal(atexit(remove_scratch), 0);
    }
    char path[512];
    (void)snprintf(path, sizeof path, "%s/%s", scratch, name);
    return lamna_pool_strdup(&paths, path, NULL);
}

bool test_has_hopper(void) {
    lamna_error err = {.message = "this GPU has no wgmma"};
    lamna_device *device;
    const bool opened = lamna_device_open("cuda", &device, &err);
    const bool suits = opened && device->target.has_wgmma;
    lamna_device_close(device);
    if (lamna_environment("LAMNA_REQUIRE_GPU")) assert_ok(opened, &err);
    if (!suits) print_message("%s\n", err.message);
    return suits;
}

// $STAND_IN_FAULT, such as "hipMalloc 3 2", makes the third call of that function fail with 2.
#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static inline int fault_in(const char *function) {
    static atomic_long calls;
    const char *plan = getenv("STAND_IN_FAULT");
    const size_t length = strlen(function);
    if (!plan || strncmp(plan, function, length) != 0 || plan[length] != ' ') return 0;
    char *result;
    return strtol(plan + length, &result, 10) == ++calls ? (int)strtol(result, NULL, 10) : 0;
}

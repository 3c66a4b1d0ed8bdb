// Makes Lamna's own calls fail. The linker sends them here: see tests/CMakeLists.txt.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    FAULT_HOST,   // memory, Jansson's values, mappings and threads
    FAULT_POOL,   // a piece of a pool, any of which may need a new block
    FAULT_DEVICE, // a back end's `alloc`
    FAULT_FILE,   // all that changes the disk
} fault_kind;

typedef struct {
    fault_kind kind;
    // The call that fails, from 1. With 0, it is the first whose chain of callers is new.
    size_t number;
    bool lasts; // all calls of the kind fail from then on
} fault;

void fault_arm(fault planned);
bool fault_disarm(void); // returns whether the fault fired
void fault_forget_callers(void);
void fault_print_callers(void); // of the last call that began to fail, for addr2line

// Blocks on the host and on devices, mappings and open files.
size_t fault_resources(void);

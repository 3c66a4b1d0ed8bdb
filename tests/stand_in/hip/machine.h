// What the stand-in runtime and the kernels that it runs know of each other. C and C++.
#pragma once

enum { STAND_IN_SLOT_FLOATS = 32, STAND_IN_MOST_PARAMETERS = 24 };

// What a lane shows its wave.
typedef union {
    float floats[STAND_IN_SLOT_FLOATS];
    int word;
} stand_in_slot;

typedef struct {
    unsigned thread, block[3], threads, grid[3];
    void (*barrier)(void);
    // Waits for the whole wave, and returns its slots by lane. Lanes that have ended show zeros.
    const stand_in_slot *(*meet)(const void *mine, unsigned bytes);
} stand_in_machine;

// Every module exports one, as stand_in_kernel.
typedef struct {
    const char *name, *chip;
    unsigned lanes;
    unsigned sizes[STAND_IN_MOST_PARAMETERS + 1]; // of its parameters, ended by 0
    char *shared, *shared_end;
    void (*run)(const stand_in_machine *machine, void **parameters);
} stand_in_module;

// waves.c: runs a grid of blocks of `count` threads.
// Fails where a wave's lanes wait for different things.
int stand_in_launch(const stand_in_module *module, const unsigned grid[3], unsigned count,
                    void **parameters);

// A module's file follows its size, since hipModuleLoadData() is not told that.
typedef struct {
    unsigned long long bytes;
    char file[];
} stand_in_code;

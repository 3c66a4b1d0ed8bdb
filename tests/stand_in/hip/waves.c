// Runs a kernel's threads as coroutines, a block at a time. Each wave goes as far as it can before
// the next starts, and each lane before the next, so a missing barrier gives a wrong answer.
#undef _FORTIFY_SOURCE // whose longjmp refuses to change stacks
#include "machine.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, MOST_LANES = 64, STACK_BYTES = 128 << 10 };

typedef struct {
    jmp_buf resume;
    void *stack;
    enum { AT_BARRIER, AT_MEETING, ENDED } state;
} thread;

static thread threads[MOST_THREADS];
static jmp_buf scheduler;
static stand_in_machine machine;
static const stand_in_module *running;
static void **arguments;

// Lanes read what was shown at one meeting while they fill the slots of the next.
static stand_in_slot slots[2][MOST_LANES];
static unsigned meetings;

static void suspend(int state) {
    thread *own = &threads[machine.thread];
    own->state = state;
    if (!_setjmp(own->resume)) _longjmp(scheduler, 1);
}

static void barrier(void) {
    suspend(AT_BARRIER);
}

static const stand_in_slot *meet(const void *mine, unsigned bytes) {
    stand_in_slot *wave = slots[meetings % 2];
    memcpy(&wave[machine.thread % running->lanes], mine, bytes);
    suspend(AT_MEETING);
    return wave;
}

static void serve(void) {
    for (;;) {
        running->run(&machine, arguments);
        suspend(ENDED);
    }
}

static void start(thread *t) {
    ucontext_t context;
    getcontext(&context);
    t->stack = malloc(STACK_BYTES);
    context.uc_stack = (stack_t){t->stack, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

static void resume(unsigned index) {
    machine.thread = index;
    if (_setjmp(scheduler)) return;
    if (threads[index].stack) _longjmp(threads[index].resume, 1);
    start(&threads[index]);
}

// To the block's next barrier, or the end. Returns the lanes' states as bits.
static unsigned run_wave(unsigned first, unsigned end) {
    const unsigned meeting = 1U << AT_MEETING, waiting = 1U << AT_BARRIER;
    unsigned states;
    do {
        meetings++;
        states = 0;
        for (unsigned i = first; i < first + running->lanes; i++) {
            if (i < end && threads[i].state != ENDED) resume(i);
            const unsigned state = i < end ? threads[i].state : ENDED;
            if (state == ENDED) slots[meetings % 2][i - first].word = 0;
            states |= 1U << state;
        }
    } while ((states & (meeting | waiting)) == meeting);
    return states;
}

static bool run_block(void) {
    if (running->shared) memset(running->shared, 0xFF, running->shared_end - running->shared);
    for (unsigned i = 0; i < machine.threads; i++) threads[i].state = AT_BARRIER;
    for (unsigned states = 0; states != 1U << ENDED;) {
        states = 0;
        for (unsigned first = 0; first < machine.threads; first += running->lanes)
            states |= run_wave(first, machine.threads);
        if (states & 1U << AT_MEETING) return false;
    }
    return true;
}

int stand_in_launch(const stand_in_module *module, const unsigned grid[3], unsigned count,
                    void **parameters) {
    running = module;
    arguments = parameters;
    machine = (stand_in_machine){0, {0}, count, {grid[0], grid[1], grid[2]}, barrier, meet};
    unsigned *block = machine.block;
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0]; block[0]++)
                if (!run_block()) return 1;
    return 0;
}

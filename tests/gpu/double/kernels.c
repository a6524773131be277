/* Modules and launches. `twins.py` supplies the host code that stands in for each piece of PTX. */

#include "double.h"

#include <setjmp.h>
#include <stdio.h>

#define WIDEST_BLOCK 1024
#define MOST_PARAMETER_BYTES 4096

/* `twins.py` emits arrays of these, and of Spans. Each ends with zeros. */
typedef struct { const char *name; void (*run)(uint64_t *words); uint64_t word_count; } Entry;

typedef struct Twin { struct Twin *next; char *ptx; Entry *entries; Span *constants; } Twin;
typedef struct { Twin *twin; bool is_loaded; } Module;
struct Function { Module *module; Entry *entry; };

typedef struct {
    uint32_t registers[4]; /* In the order of `twins.REGISTERS`. */
    Card *card;
    Span *constants;
    uintptr_t top_of_stack;
    CUresult fault;
    jmp_buf escape;
} Grid;

static Twin *twins;
static __thread Grid *grid __attribute__((tls_model("initial-exec")));

void double_register(const char *ptx, Entry *entries, Span *constants) {
    LOCKED;
    Twin *added = malloc(sizeof(Twin));
    *added = (Twin){twins, strdup(ptx), entries, constants};
    twins = added;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *ptx) {
    ENTER_CONTEXT;
    REQUIRE(ptx, INVALID_VALUE);
    Twin *twin = twins;
    while (twin && strcmp(twin->ptx, ptx)) twin = twin->next;
    const char *target = strstr(ptx, ".target sm_");
    REQUIRE(twin && target && atoi(target + strlen(".target sm_")) <= card->capability, INVALID_PTX);
    Module *module = malloc(sizeof(Module));
    *module = (Module){twin, true};
    *handle = new_handle(MODULE, card, module);
    double_controls.modules++;
    return OK;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    ENTER_CONTEXT;
    Module *module = object_of(MODULE, card, module_handle);
    REQUIRE(module, INVALID_HANDLE);
    Entry *entry = module->twin->entries;
    while (entry->name && strcmp(entry->name, name)) entry++;
    REQUIRE(entry->name, NOT_FOUND);
    Function *function = malloc(sizeof(Function));
    *function = (Function){module, entry};
    *handle = new_handle(FUNCTION, card, function);
    return OK;
}

/* The driver does not promise to wait for its launches, so one that is still queued is fatal. */
CUresult cuModuleUnload(CUmodule handle) {
    ENTER_CONTEXT;
    Module *module = object_of(MODULE, card, handle);
    REQUIRE(module, INVALID_HANDLE);
    module->is_loaded = false;
    forget_handle(handle);
    double_controls.modules--;
    return OK;
}

bool is_loaded(Function *function) { return function->module->is_loaded; }

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned width, unsigned height, unsigned depth, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ENTER_CONTEXT;
    Function *function = object_of(FUNCTION, card, handle);
    REQUIRE(function && is_loaded(function), INVALID_HANDLE);
    size_t count = function->entry->word_count;
    REQUIRE(0 < blocks && blocks <= INT32_MAX && 0 < width && width <= WIDEST_BLOCK, INVALID_VALUE);
    REQUIRE(blocks_y == 1 && blocks_z == 1 && height == 1 && depth == 1, INVALID_VALUE);
    REQUIRE(!shared_bytes && !extra && (parameters || !count), INVALID_VALUE);
    REQUIRE(count * sizeof(uint64_t) <= MOST_PARAMETER_BYTES, INVALID_VALUE);
    Work work = {.kind = KERNEL, .function = function, .blocks = blocks, .width = width};
    return enqueue(card, stream, work, parameters, count);
}

uint32_t double_special_register(uint32_t which) { return grid->registers[which]; }

static bool is_the_kernels_own(uintptr_t address, size_t size) {
    for (Span *constant = grid->constants; constant->start; constant++)
        if (holds(*constant, address, size)) return true;
    return holds((Span){(uintptr_t)__builtin_frame_address(0), grid->top_of_stack}, address, size);
}

/* Every access of a twin comes through here, so a pointer is judged only if it is followed. */
void *double_reach(uintptr_t address, size_t size, size_t alignment) {
    void *bytes = bytes_at(grid->card, address, size);
    if (!bytes && double_controls.reaches_host) return (void *)address;
    if (!bytes && (size == 0 || is_the_kernels_own(address, size))) return (void *)address;
    if (bytes && (address & (alignment - 1)) == 0) return bytes;
    grid->fault = bytes ? MISALIGNED_ADDRESS : ILLEGAL_ADDRESS;
    fprintf(stderr, "CUDA double: thread %u of block %u made %s access to %zu bytes at %p\n",
            grid->registers[0], grid->registers[1], bytes ? "a misaligned" : "an illegal", size,
            (void *)address);
    longjmp(grid->escape, 1);
}

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

/* A stride that has no factor in common with their count visits each thread once. */
__attribute__((noinline)) static void run_threads(Work *work, uint64_t *random) {
    uint64_t count = (uint64_t)work->blocks * work->width;
    uint64_t thread = next_random(random) % count, stride = next_random(random) % count;
    while (common_divisor(count, stride) != 1) stride++;
    for (uint64_t left = count; left; left--) {
        grid->registers[0] = thread % work->width;
        grid->registers[1] = thread / work->width;
        work->function->entry->run(work->words);
        thread += stride;
        if (thread >= count) thread -= count;
    }
}

/* Without the lock. */
CUresult run_grid(Card *card, Work *work, uint64_t *random) {
    Grid own = {{0, 0, work->width, work->blocks}, card, work->function->module->twin->constants};
    own.top_of_stack = (uintptr_t)&own;
    grid = &own;
    if (setjmp(own.escape) == 0) run_threads(work, random);
    CUresult fault = grid->fault;
    grid = NULL;
    return fault;
}

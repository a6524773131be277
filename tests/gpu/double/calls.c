/* What every call goes through: the lock, the counts, planted failures, and handles. */

#include "double.h"

#include <stdio.h>

#define MOST_NAMES 64
#define SORT_SHIFT 56 /* So a handle is no address, and does not survive being cut to 32 bits. */

typedef struct { char *name; int64_t count, until_failure; CUresult failure; } Tally;
typedef struct { Sort sort; Card *card; void *object; } Slot;

Controls double_controls;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static Tally tallies[MOST_NAMES];
static Slot *slots;
static size_t slot_count;
static int watchers; /* Of the counts. */
static bool is_started, is_forked;

static void note_fork(void) {
    is_forked = is_started;
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

int take_lock(void) {
    if (is_forked) {
        fputs("the CUDA double was called in a child that forked after cuInit\n", stderr);
        abort();
    }
    return pthread_mutex_lock(&lock);
}

void drop_lock(int *guard) { pthread_mutex_unlock(&lock); }

static Tally *tally_of(const char *name) {
    Tally *tally = tallies;
    while (tally->name && strcmp(tally->name, name)) tally++;
    if (!tally->name) tally->name = strdup(name);
    return tally;
}

CUresult note_call(const char *name) {
    Tally *tally = tally_of(name);
    tally->count++;
    if (watchers) pthread_cond_broadcast(&progress);
    if (tally->until_failure && --tally->until_failure == 0) return tally->failure;
    return is_started || !strcmp(name, "cuInit") ? OK : NOT_INITIALIZED;
}

CUresult cuInit(unsigned flags) {
    ENTER;
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(card_count, NO_DEVICE);
    is_started = true;
    return OK;
}

static CUresult describe(CUresult status, const char **text, bool wants_name) {
    LOCKED;
    *text = status != OK ? NULL : wants_name ? "CUDA_SUCCESS" : "all is well";
#define X(name, number, meaning) \
    if (status == name) *text = wants_name ? "CUDA_ERROR_" #name : meaning;
    ERRORS(X)
    return *text ? OK : INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult status, const char **text) { return describe(status, text, true); }

CUresult cuGetErrorString(CUresult status, const char **text) {
    return describe(status, text, false);
}

void *new_handle(Sort sort, Card *card, void *object) {
    if ((slot_count & (slot_count - 1)) == 0)
        slots = realloc(slots, (2 * slot_count + 1) * sizeof(Slot));
    slots[slot_count] = (Slot){sort, card, object};
    return (void *)((uintptr_t)sort << SORT_SHIFT | slot_count++);
}

void *object_of(Sort sort, Card *card, void *handle) {
    size_t index = (uintptr_t)handle ^ (uintptr_t)sort << SORT_SHIFT;
    if (index >= slot_count || slots[index].sort != sort) return NULL;
    return !card || slots[index].card == card ? slots[index].object : NULL;
}

void forget_handle(void *handle) { slots[(uint32_t)(uintptr_t)handle].object = NULL; }

int64_t double_calls(const char *name) {
    LOCKED;
    return tally_of(name)->count;
}

void double_await_calls(const char *name, int64_t count) {
    LOCKED;
    watchers++;
    while (tally_of(name)->count < count) pthread_cond_wait(&progress, &lock);
    watchers--;
}

void double_fail(const char *name, int64_t nth, int64_t status) {
    LOCKED;
    tally_of(name)->until_failure = nth;
    tally_of(name)->failure = (CUresult)status;
}

void double_forget_failures(void) {
    LOCKED;
    for (Tally *tally = tallies; tally->name; tally++) tally->until_failure = 0;
}

void double_set(int64_t offset, int64_t value) {
    LOCKED;
    *(int64_t *)((char *)&double_controls + offset) = value;
    wake_streams();
}

/* The cards, their primary contexts, and each thread's stack of those. */

#include "double.h"

#include <stdio.h>

#define DEEPEST 16
#define CAPABILITY_MAJOR 75
#define CAPABILITY_MINOR 76

Card cards[MOST_CARDS];
int card_count;

static __thread Card *stack[DEEPEST];
static __thread int depth;

#define REQUIRE_CARD(device) REQUIRE(0 <= device && device < card_count, INVALID_DEVICE)

CUresult current_card(Card **card) {
    REQUIRE(depth, INVALID_CONTEXT);
    *card = stack[depth - 1];
    return (*card)->error;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = card_count;
    return OK;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    ENTER;
    REQUIRE_CARD(index);
    *device = index;
    return OK;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    ENTER;
    REQUIRE_CARD(device);
    REQUIRE(room > 0, INVALID_VALUE);
    snprintf(name, room, "Double of an sm_%d", cards[device].capability);
    return OK;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    ENTER;
    REQUIRE_CARD(device);
    REQUIRE(which == CAPABILITY_MAJOR || which == CAPABILITY_MINOR, INVALID_VALUE);
    int capability = cards[device].capability;
    *value = which == CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return OK;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    ENTER;
    REQUIRE_CARD(device);
    *total = double_controls.memory_limit;
    return OK;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    REQUIRE_CARD(device);
    Card *card = &cards[device];
    if (!card->handle) {
        REQUIRE(reserve_memory(card), OUT_OF_MEMORY);
        card->handle = new_handle(CONTEXT, card, card);
    }
    *context = card->handle;
    return OK;
}

/* It replaces the top of the stack, and null pops that. */
CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    Card *card = object_of(CONTEXT, NULL, context);
    REQUIRE(card || !context, INVALID_CONTEXT);
    if (depth) depth--;
    if (card) stack[depth++] = card;
    return OK;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER;
    Card *card = object_of(CONTEXT, NULL, context);
    REQUIRE(card, INVALID_CONTEXT);
    REQUIRE(depth < DEEPEST, UNKNOWN); /* Pops are being left out. */
    stack[depth++] = card;
    return OK;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER;
    REQUIRE(depth, INVALID_CONTEXT);
    depth--;
    if (context) *context = stack[depth]->handle;
    return OK;
}

CUresult cuCtxSynchronize(void) {
    ENTER_CONTEXT;
    return synchronise(card);
}

void double_add_card(int64_t capability) {
    LOCKED;
    if (card_count < MOST_CARDS) cards[card_count++].capability = capability;
}

int64_t double_error(int64_t index) {
    LOCKED;
    return cards[index].error;
}

void double_revive(void) {
    LOCKED;
    for (Card *card = cards; card < cards + card_count; card++) {
        synchronise(card);
        card->error = OK;
    }
}

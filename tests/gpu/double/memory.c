/* A card's memory, pinned memory, and copies between them.
 *
 * A card's addresses are reserved and never accessible, so the host faults if it follows one. The
 * bytes are kept elsewhere, and `bytes_at` is the only way to them. Addresses are handed out in
 * turn, so one that has been freed stays illegal for as long as possible.
 */

#include "double.h"

#include <sys/mman.h>

#define PAGE ((size_t)1 << 16) /* A multiple of any host's. */
#define PAGES ((size_t)1 << 20)
#define LEAD 256 /* The driver promises this alignment, so we give no more. It is also a gap. */
#define GARBAGE 0x7B /* Huge as a float or an integer, and neither 0 nor 1 as a bool. */

typedef struct Pinned { struct Pinned *next; Span span; } Pinned;

static Pinned *pinned;

static void *map(size_t size, int access) {
    void *start = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

bool reserve_memory(Card *card) {
    card->base = (uintptr_t)map(PAGES * PAGE, PROT_NONE);
    card->bytes = map(PAGES * PAGE, PROT_READ | PROT_WRITE);
    card->owners = map(PAGES * sizeof(Span), PROT_READ | PROT_WRITE);
    if (card->bytes) madvise(card->bytes, PAGES * PAGE, MADV_NOHUGEPAGE);
    return card->base && card->bytes && card->owners;
}

/* Null unless they are all in one live allocation of this card. */
char *bytes_at(Card *card, uintptr_t address, size_t size) {
    size_t offset = address - card->base;
    if (offset >= PAGES * PAGE) return NULL;
    return holds(card->owners[offset / PAGE], address, size) ? card->bytes + offset : NULL;
}

static size_t pages_for(size_t size) { return (LEAD + size + PAGE - 1) / PAGE; }

static bool find_pages(Card *card, size_t wanted, size_t *first) {
    for (size_t tried = 0, found = 0; tried < 2 * PAGES; tried++) {
        if (card->next_page == PAGES) card->next_page = found = 0;
        found = card->owners[card->next_page++].end ? 0 : found + 1;
        if (found == wanted) {
            *first = card->next_page - wanted;
            return true;
        }
    }
    return false;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER_CONTEXT;
    size_t limit = double_controls.memory_limit, first;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(size <= limit && card->in_use <= limit - size, OUT_OF_MEMORY);
    REQUIRE(find_pages(card, pages_for(size), &first), OUT_OF_MEMORY);
    *address = card->base + first * PAGE + LEAD;
    for (size_t page = 0; page < pages_for(size); page++)
        card->owners[first + page] = (Span){*address, *address + size};
    memset(bytes_at(card, *address, size), GARBAGE, size);
    card->in_use += size;
    return OK;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER_CONTEXT;
    TRY(synchronise(card));
    size_t first = (address - card->base) / PAGE;
    REQUIRE(bytes_at(card, address, 1) && card->owners[first].start == address, INVALID_VALUE);
    size_t size = card->owners[first].end - address;
    memset(card->owners + first, 0, pages_for(size) * sizeof(Span));
    madvise(card->bytes + first * PAGE, pages_for(size) * PAGE, MADV_DONTNEED);
    card->in_use -= size;
    return OK;
}

CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(size && flags <= 1, INVALID_VALUE);
    REQUIRE(*start = map(size, PROT_READ | PROT_WRITE), OUT_OF_MEMORY);
    memset(*start, GARBAGE, size);
    Pinned *added = malloc(sizeof(Pinned));
    *added = (Pinned){pinned, {(uintptr_t)*start, (uintptr_t)*start + size}};
    pinned = added;
    return OK;
}

static CUresult enqueue_copy(Card *card, CUstream stream, Work work) {
    for (Pinned *each = pinned; each; each = each->next)
        if (holds(each->span, (uintptr_t)work.host, work.size))
            return enqueue(card, stream, work, NULL, 0);
    return INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER_CONTEXT;
    Work work = {.kind = UPLOAD, .address = to, .host = (void *)from, .size = size};
    return enqueue_copy(card, stream, work);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER_CONTEXT;
    Work work = {.kind = DOWNLOAD, .address = from, .host = to, .size = size};
    return enqueue_copy(card, stream, work);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char filler, size_t size, CUstream stream) {
    ENTER_CONTEXT;
    Work work = {.kind = FILL, .address = to, .size = size, .filler = filler};
    return enqueue(card, stream, work, NULL, 0);
}

/* Without the lock. */
CUresult transfer(Card *card, Work *work) {
    if (work->size == 0) return OK;
    char *bytes = bytes_at(card, work->address, work->size);
    REQUIRE(bytes, ILLEGAL_ADDRESS);
    if (work->kind == UPLOAD) memcpy(bytes, work->host, work->size);
    if (work->kind == DOWNLOAD) memcpy(work->host, bytes, work->size);
    if (work->kind == FILL) memset(bytes, work->filler, work->size);
    return OK;
}

int64_t double_bytes_in_use(int64_t index) {
    LOCKED;
    return cards[index].in_use;
}

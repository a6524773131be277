/* What the parts of the double share. One lock guards all of it, except where a field says not. */

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ERRORS(X) \
    X(INVALID_VALUE, 1, "an argument is out of range") \
    X(OUT_OF_MEMORY, 2, "the card is out of memory") \
    X(NOT_INITIALIZED, 3, "the driver has not been started") \
    X(NO_DEVICE, 100, "there is no card") \
    X(INVALID_DEVICE, 101, "there is no such card") \
    X(INVALID_CONTEXT, 201, "the right context is not current") \
    X(ECC_UNCORRECTABLE, 214, "the card's memory is faulty") \
    X(INVALID_PTX, 218, "the PTX does not compile for this card") \
    X(INVALID_HANDLE, 400, "the handle is unknown") \
    X(NOT_FOUND, 500, "there is no such name") \
    X(NOT_READY, 600, "the work has not ended") \
    X(ILLEGAL_ADDRESS, 700, "the card reached outside its memory") \
    X(LAUNCH_OUT_OF_RESOURCES, 701, "the launch needs more than the card has") \
    X(LAUNCH_TIMEOUT, 702, "a kernel ran for too long") \
    X(MISALIGNED_ADDRESS, 716, "a kernel made a misaligned access") \
    X(INVALID_PC, 718, "a kernel's code was gone") \
    X(LAUNCH_FAILED, 719, "a kernel crashed") \
    X(UNKNOWN, 999, "something went wrong")

#ifdef CUDA_VERSION /* The toolkit's header came first, so the compiler checks us against it. */
#define X(name, number, meaning) _Static_assert(CUDA_ERROR_##name == number, #name);
ERRORS(X)
#undef X
#else
typedef unsigned CUresult, CUdevice_attribute;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction;
#endif

#define OK 0
#define X(name, number, meaning) static const CUresult name = (CUresult)number;
ERRORS(X)
#undef X

#define MOST_CARDS 8

typedef enum { KERNEL, UPLOAD, DOWNLOAD, FILL, WAIT, KINDS } Kind;
typedef enum { CONTEXT = 1, STREAM, EVENT, MODULE, FUNCTION } Sort;

typedef struct { uintptr_t start, end; } Span;

static inline bool holds(Span span, uintptr_t address, size_t size) {
    return span.start <= address && address < span.end && size <= span.end - address;
}

/* A card and its primary context. */
typedef struct {
    int capability; /* 80 for sm_80. */
    void *handle;   /* Null until it is retained. */
    CUresult error; /* Sticky. */
    uintptr_t base; /* Of its addresses. */
    char *bytes;    /* What is at those addresses. */
    Span *owners;   /* For each page, its allocation. Kernels read this without the lock. */
    size_t next_page, in_use;
} Card;

typedef struct Stream Stream;
typedef struct Function Function;

/* The moment at which a stream has done so many pieces of work. */
typedef struct { Stream *stream; uint64_t count; } Mark;

typedef struct Work {
    struct Work *next;
    Kind kind;
    bool is_picked; /* By `holding_next`. */
    CUresult doom;
    Mark awaited;
    uintptr_t address;
    void *host;
    size_t size;
    unsigned char filler;
    CUresult (*routine)(Card *, struct Work *); /* A library's, in place of a function. */
    Function *function;
    uint32_t blocks, width;
    uint64_t words[];
} Work;

/* `controls.py` has the same fields. */
typedef struct {
    int64_t seed, longest_delay; /* In microseconds. */
    int64_t memory_limit;        /* Of each card. */
    int64_t ignores_waits, reaches_host;
    int64_t held_kinds, picked_kinds; /* A bit for each Kind. */
    int64_t holds_picked;
    int64_t launches_to_doom, doom;
    int64_t modules;
    int64_t executed[KINDS];
} Controls;

extern Controls double_controls;
extern Card cards[MOST_CARDS];
extern int card_count;
extern pthread_mutex_t lock;
extern pthread_cond_t progress; /* Some work has ended or been held, or a call has begun. */

int take_lock(void);
void drop_lock(int *);
#define LOCKED __attribute__((cleanup(drop_lock))) int guard = take_lock()
#define TRY(call) do { CUresult status_ = (call); if (status_) return status_; } while (0)
#define REQUIRE(condition, status) do { if (!(condition)) return status; } while (0)

/* How a function of the driver starts. The second also defines `card`, the current one. */
#define ENTER LOCKED; TRY(note_call(__func__))
#define ENTER_CONTEXT ENTER; Card *card; TRY(current_card(&card))

CUresult note_call(const char *name);
CUresult current_card(Card **card);
void *new_handle(Sort sort, Card *card, void *object);
void *object_of(Sort sort, Card *card, void *handle); /* A null card stands for any. */
void forget_handle(void *handle);

bool reserve_memory(Card *card);
char *bytes_at(Card *card, uintptr_t address, size_t size);
CUresult transfer(Card *card, Work *work);

CUresult enqueue(Card *card, CUstream handle, Work work, void **parameters, size_t count);
CUresult synchronise(Card *card);
void wake_streams(void);
uint64_t next_random(uint64_t *state);

bool is_loaded(Function *function);
CUresult run_grid(Card *card, Work *work, uint64_t *random);

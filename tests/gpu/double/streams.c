/* Streams, each of which is a thread with a queue, and the events that order them. */

#include "double.h"

#include <signal.h>
#include <unistd.h>

#define STACK_BYTES (16 << 20)
#define DELAY_ONE_IN 4

struct Stream {
    Stream *next;
    Card *card;
    Work *first, *last; /* The first stays here while it runs. */
    uint64_t queued, done;
    bool is_running;
    pthread_cond_t stirred;
    uint64_t random; /* Its thread's own. */
};

static Stream *streams;
static uint64_t stream_count;

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 24;
}

static bool has_come(Mark mark) { return !mark.stream || mark.stream->done >= mark.count; }

static void await_mark(Mark mark) {
    while (!has_come(mark)) pthread_cond_wait(&progress, &lock);
}

static Mark end_of(Stream *stream) { return (Mark){stream, stream->queued}; }

static bool is_held(Stream *stream) {
    Work *work = stream->first;
    if (!work || stream->is_running || stream->card->error) return false;
    return double_controls.held_kinds >> work->kind & 1 ||
           (work->is_picked && double_controls.holds_picked);
}

void wake_streams(void) {
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->first) pthread_cond_signal(&stream->stirred);
}

/* It lets go of the lock meanwhile. */
static CUresult execute(Stream *stream, Work *work) {
    Card *card = stream->card;
    if (work->kind == WAIT) {
        await_mark(work->awaited);
        return OK;
    }
    /* What a stream's owner has filled once and for all must be there if the card is revived. */
    if (card->error && work->kind != FILL) return OK;
    TRY(work->doom);
    REQUIRE(!work->function || is_loaded(work->function), INVALID_PC);
    int64_t longest = double_controls.longest_delay;
    pthread_mutex_unlock(&lock);
    if (longest && next_random(&stream->random) % DELAY_ONE_IN == 0)
        usleep(next_random(&stream->random) % longest);
    CUresult status = work->routine    ? work->routine(card, work)
                      : work->function ? run_grid(card, work, &stream->random)
                                       : transfer(card, work);
    pthread_mutex_lock(&lock);
    double_controls.executed[work->kind]++;
    return status;
}

static void *serve(void *argument) {
    Stream *stream = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!stream->first || is_held(stream)) {
            if (stream->first) pthread_cond_broadcast(&progress);
            pthread_cond_wait(&stream->stirred, &lock);
        }
        Work *work = stream->first;
        stream->is_running = true;
        CUresult status = execute(stream, work);
        if (status && !stream->card->error) {
            stream->card->error = status;
            wake_streams();
        }
        stream->is_running = false;
        stream->first = work->next;
        stream->done++;
        free(work);
        pthread_cond_broadcast(&progress);
    }
    return NULL;
}

CUresult enqueue(Card *card, CUstream handle, Work work, void **parameters, size_t count) {
    Controls *controls = &double_controls;
    Stream *stream = object_of(STREAM, card, handle); /* So the default stream is refused. */
    REQUIRE(stream, INVALID_HANDLE);
    if (controls->picked_kinds >> work.kind & 1) {
        work.is_picked = true;
        controls->picked_kinds = 0;
    }
    if (work.kind == KERNEL && controls->launches_to_doom && --controls->launches_to_doom == 0)
        work.doom = (CUresult)controls->doom;
    Work *added = malloc(sizeof(Work) + count * sizeof(uint64_t));
    *added = work;
    for (size_t at = 0; at < count; at++) memcpy(&added->words[at], parameters[at], 8);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->queued++;
    pthread_cond_signal(&stream->stirred);
    return OK;
}

/* Only for what has been queued so far. */
CUresult synchronise(Card *card) {
    Mark marks[stream_count + 1];
    size_t count = 0;
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->card == card) marks[count++] = end_of(stream);
    while (count) await_mark(marks[--count]);
    return card->error;
}

static bool start_thread(Stream *stream) {
    pthread_t thread;
    pthread_attr_t options;
    sigset_t all, before;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, STACK_BYTES);
    sigfillset(&all); /* Signals are for the program's own threads. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, &options, serve, stream) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&options);
    return has_started;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags <= 1, INVALID_VALUE);
    Stream *stream = malloc(sizeof(Stream));
    *stream = (Stream){.next = streams, .card = card, .stirred = PTHREAD_COND_INITIALIZER};
    stream->random = ((uint64_t)double_controls.seed << 16) + stream_count;
    REQUIRE(start_thread(stream), OUT_OF_MEMORY);
    streams = stream;
    stream_count++;
    *handle = new_handle(STREAM, card, stream);
    return OK;
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER;
    Card *card = NULL;
    CUresult status = current_card(&card);
    REQUIRE(card, status);
    Stream *stream = object_of(STREAM, card, handle);
    REQUIRE(stream, INVALID_HANDLE);
    await_mark(end_of(stream)); /* A dead card touches no memory, so nor must we after this. */
    return card->error;
}

/* The event may be another card's. What it stands for now is what counts. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
    ENTER_CONTEXT;
    Mark *event = object_of(EVENT, NULL, handle);
    REQUIRE(event, INVALID_HANDLE);
    REQUIRE(flags == 0, INVALID_VALUE);
    Mark awaited = double_controls.ignores_waits ? (Mark){0} : *event;
    return enqueue(card, stream, (Work){.kind = WAIT, .awaited = awaited}, NULL, 0);
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags <= 3, INVALID_VALUE);
    *handle = new_handle(EVENT, card, calloc(1, sizeof(Mark)));
    return OK;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    ENTER_CONTEXT;
    Mark *event = object_of(EVENT, card, handle);
    Stream *stream = object_of(STREAM, card, stream_handle);
    REQUIRE(event && stream, INVALID_HANDLE);
    *event = end_of(stream);
    return OK;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER_CONTEXT;
    Mark *event = object_of(EVENT, card, handle);
    REQUIRE(event, INVALID_HANDLE);
    return has_come(*event) ? OK : NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER_CONTEXT;
    Mark *event = object_of(EVENT, card, handle);
    REQUIRE(event, INVALID_HANDLE);
    await_mark(*event);
    return card->error;
}

void double_await_held(int64_t wanted) {
    LOCKED;
    for (;;) {
        int64_t count = 0;
        for (Stream *stream = streams; stream; stream = stream->next) count += is_held(stream);
        if (count >= wanted) return;
        pthread_cond_wait(&progress, &lock);
    }
}

void double_await_executed(int64_t kind, int64_t count) {
    LOCKED;
    while (double_controls.executed[kind] < count) pthread_cond_wait(&progress, &lock);
}

/* A client of the C API that knows nothing of Python. Each scenario gives 0, or the failing line. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "weftline.h"

#define CHECK(condition) do { if (!(condition)) return __LINE__; } while (0)
#define PATIENCE 20.0
#define THREADS 4

static const weftline_api *api;
static const weftline_function *count, *fail, *defer, *fail_at_once, *spawn, *release_own;
static weftline_var *vars[THREADS + 1];
static atomic_long deleted;
static long counts[THREADS + 1];
static weftline_done *deferred;
static sem_t started;
weftline_error why;

static int count_run(void *payload) { ++*(long *)payload; return 0; }
static int fail_run(void *payload) { (void)payload; return 7; }
static void note_deletion(void *payload) { (void)payload; ++deleted; }
static int release_run(void *payload) { api->release_var(api, payload); return 0; }

static void defer_start(void *payload, weftline_done *done) {
    (void)payload;
    deferred = done;
    sem_post(&started);
}

static void fail_start(void *payload, weftline_done *done) { api->complete(done, payload); }

static int push(const weftline_function *function, void *payload, weftline_var *read,
                weftline_var *write) {
    weftline_operator op = {.payload = payload, .reads = &read, .read_count = read != NULL,
                            .writes = &write, .write_count = write != NULL};
    return api->push(function, &op, NULL);
}

static int wait_for(weftline_var *var) { return api->wait(api, &var, 1, 0, PATIENCE, &why); }

static int spawn_run(void *payload) { return push(payload, &counts[0], NULL, vars[0]); }

static const weftline_function *define(const char *name, int (*run)(void *),
                                       void (*start)(void *, weftline_done *)) {
    weftline_definition definition = {name, run, start, note_deletion, NULL, NULL, 0};
    return api->define(api, &definition, &why);
}

int set_up(const weftline_api *table) {
    api = table;
    CHECK(api->version == WEFTLINE_API_VERSION && api->size == sizeof *api);
    CHECK((count = define("count", count_run, NULL)) && (fail = define("fail", fail_run, NULL)));
    CHECK((defer = define("defer", NULL, defer_start)) && (spawn = define("spawn", spawn_run, NULL)));
    CHECK((fail_at_once = define("allreduce", NULL, fail_start)));
    CHECK((release_own = define("release", release_run, NULL)));
    for (int at = 0; at <= THREADS; at++) {
        CHECK((vars[at] = api->new_var(api, "from C", 0, &why)));
        counts[at] = 0;
    }
    deleted = 0;
    return sem_init(&started, 0, 0);
}

/* Runs a scenario on a thread of C's, and joins that. */
static int (*scenario)(void);
static void *call_scenario(void *unused) { (void)unused; return (void *)(size_t)scenario(); }

int on_a_thread(int (*function)(void)) {
    pthread_t thread;
    void *line;
    scenario = function;
    CHECK(pthread_create(&thread, NULL, call_scenario, NULL) == 0);
    pthread_join(thread, &line);
    return (int)(size_t)line;
}

/* What Python drives step by step. */
long deletions(void) { return deleted; }
long counted(void) { return counts[0]; }
void *first_var(void) { return api->var_object(vars[0]); }
int push_count(void) { return push(count, &counts[0], NULL, vars[0]); }
int push_failure(void) { return push(fail, NULL, NULL, vars[0]); }
int push_spawn_of_failure(void) { return push(spawn, (void *)fail, NULL, NULL); }
int push_deferred(void) { return push(defer, NULL, NULL, vars[0]); }
int await_start(void) { return sem_wait(&started); }
int complete_deferred(void) { api->complete(deferred, NULL); return 0; }
int wait_for_first(void) { return wait_for(vars[0]); }
int wait_for_all(void) { return api->waitall(api, PATIENCE, &why); }
int release_first(void) { api->release_var(api, vars[0]); return 0; }
int push_release_of_first(void) { return push(release_own, vars[0], NULL, vars[0]); }

/* As an extension's error path does it, between calls that the test passes in. */
int release_between(void (*before)(void *), void *argument) {
    before(argument);
    return release_first();
}

int adopt(void *object) {
    size_t room = 1;
    return api->vars_of(api, object, &vars[0], &room, &why);
}

#define PUSHES 50000

static void *flood(void *argument) {
    size_t own = (size_t)argument;
    for (int at = 0; at < PUSHES; at++) {
        size_t target = at % 2 ? own : 0;
        if (push(count, &counts[target], NULL, vars[target])) return "refused";
    }
    int status = api->wait(api, &vars[own], 1, 0, PATIENCE, NULL);
    return status || counts[own] != PUSHES / 2 ? "wrong" : NULL;
}

int threads_push_and_wait(void) {
    pthread_t threads[THREADS];
    for (size_t at = 0; at < THREADS; at++)
        CHECK(pthread_create(&threads[at], NULL, flood, (void *)(at + 1)) == 0);
    for (int at = 0; at < THREADS; at++) {
        void *complaint;
        pthread_join(threads[at], &complaint);
        CHECK(complaint == NULL);
    }
    CHECK(wait_for_all() == WEFTLINE_OK);
    CHECK(counts[0] == THREADS * PUSHES / 2 && deleted == THREADS * PUSHES);
    return 0;
}

int completion_releases_dependents(void) {
    CHECK(push_deferred() == WEFTLINE_OK && push_count() == WEFTLINE_OK);
    await_start();
    CHECK(api->wait(api, vars, 1, 0, 0.0, &why) == WEFTLINE_TIMED_OUT);
    CHECK(api->waitall(api, 0.001, &why) == WEFTLINE_TIMED_OUT && strstr(why.message, "timed out"));
    CHECK(counts[0] == 0 && deleted == 0);
    complete_deferred();
    CHECK(wait_for_first() == WEFTLINE_OK && counts[0] == 1 && deleted == 2);
    return 0;
}

int waiting_to_write_covers_readers(void) {
    CHECK(push(defer, NULL, vars[0], NULL) == WEFTLINE_OK);
    await_start();
    CHECK(wait_for_first() == WEFTLINE_OK);
    CHECK(api->wait(api, vars, 1, 1, 0.001, NULL) == WEFTLINE_TIMED_OUT);
    complete_deferred();
    CHECK(api->wait(api, vars, 1, 1, WEFTLINE_FOREVER, NULL) == WEFTLINE_OK && deleted == 1);
    return 0;
}

int many_variables_and_repeats(void) {
    weftline_var *many[40];
    for (int at = 0; at < 40; at++) many[at] = vars[at % (THREADS + 1)];
    weftline_operator op = {&counts[0], many, 40, many, 40, 0, 0};
    CHECK(api->push(count, &op, &why) == WEFTLINE_OK);
    CHECK(api->wait(api, many, 40, 1, PATIENCE, &why) == WEFTLINE_OK && counts[0] == 1);
    return 0;
}

int an_operator_pushes(void) {
    CHECK(push(spawn, (void *)count, NULL, NULL) == WEFTLINE_OK);
    CHECK(wait_for_all() == WEFTLINE_OK && counts[0] == 1 && deleted == 2);
    return 0;
}

int fails_with_a_message(void) {
    CHECK(push_deferred() == WEFTLINE_OK && push(count, &counts[1], vars[0], vars[1]) == WEFTLINE_OK);
    await_start();
    char message[] = "rank 3 has left";
    api->complete(deferred, message);
    memset(message, 0, sizeof message);
    return 0;
}

int a_wait_reports_the_failure_once(void) {
    CHECK(fails_with_a_message() == 0);
    CHECK(wait_for(vars[1]) == WEFTLINE_FAILED && strstr(why.message, "rank 3 has left"));
    CHECK(strstr(why.message, "'defer' failed on cpu(0); 1 dependent operator was skipped"));
    CHECK(counts[1] == 0 && deleted == 2);
    CHECK(wait_for(vars[1]) == WEFTLINE_OK && wait_for_all() == WEFTLINE_OK);
    return 0;
}

int waitall_reports_every_failure(void) {
    CHECK(push_failure() == WEFTLINE_OK && push(fail_at_once, "no route", NULL, NULL) == WEFTLINE_OK);
    CHECK(wait_for_all() == WEFTLINE_FAILED && strstr(why.message, "2 failures"));
    CHECK(strstr(why.message, "status 7") && strstr(why.message, "no route"));
    CHECK(wait_for_all() == WEFTLINE_OK && deleted == 2);
    return 0;
}

int a_long_message_is_cut(void) {
    static char message[10000];
    memset(message, 'x', sizeof message - 1);
    CHECK(push(fail_at_once, message, NULL, NULL) == WEFTLINE_OK);
    CHECK(wait_for_all() == WEFTLINE_FAILED && strlen(why.message) == sizeof why.message - 1);
    return 0;
}

static void *wait_for_all_elsewhere(void *unused) {
    (void)unused;
    return (void *)(size_t)api->waitall(api, PATIENCE, NULL);
}

int the_pusher_hears_though_another_thread_did(void) {
    pthread_t other;
    void *status;
    CHECK(push_failure() == WEFTLINE_OK);
    CHECK(pthread_create(&other, NULL, wait_for_all_elsewhere, NULL) == 0);
    pthread_join(other, &status);
    CHECK((size_t)status == WEFTLINE_FAILED);
    CHECK(wait_for_first() == WEFTLINE_FAILED && wait_for_first() == WEFTLINE_OK);
    return 0;
}

int bad_input_is_refused(void) {
    weftline_var *none = NULL;
    weftline_operator null_var = {.writes = &none, .write_count = 1}, no_array = {.read_count = 1};
    weftline_operator huge = {.nbytes = (size_t)-1};
    CHECK(api->push(count, &null_var, &why) == WEFTLINE_REFUSED && strstr(why.message, "NULL"));
    CHECK(api->push(count, &no_array, NULL) == WEFTLINE_REFUSED);
    CHECK(api->push(count, &huge, &why) == WEFTLINE_REFUSED && strstr(why.message, "nbytes"));
    CHECK(deleted == 3);
    CHECK(api->push(NULL, &huge, NULL) == WEFTLINE_REFUSED);
    CHECK(api->push(count, NULL, NULL) == WEFTLINE_REFUSED);
    CHECK(wait_for(NULL) == WEFTLINE_REFUSED);
    CHECK(!define("neither", NULL, NULL) && strstr(why.message, "exactly one"));
    CHECK(!define("both", count_run, defer_start) && !api->define(api, NULL, NULL));
    weftline_definition lost = {.run = count_run, .lane = "fast"};
    CHECK(!api->define(api, &lost, &why) && strstr(why.message, "lane must be one of"));
    CHECK(!api->new_var(api, NULL, 64, &why) && strstr(why.message, "flags"));
    size_t room = 0;
    CHECK(api->vars_of(api, NULL, NULL, &room, NULL) == WEFTLINE_REFUSED);
    CHECK(api->vars_of(api, first_var(), NULL, &room, NULL) == WEFTLINE_REFUSED && room == 1);
    api->release_var(api, NULL);
    api->complete(NULL, NULL);
    return 0;
}

int flags_and_always(void) {
    weftline_var *empty = api->new_var(api, NULL, WEFTLINE_EMPTY, NULL);
    weftline_var *immune = api->new_var(api, NULL, WEFTLINE_NO_POISON, NULL);
    weftline_definition definition = {.run = count_run, .lane = "copy", .always = 1};
    const weftline_function *regardless = api->define(api, &definition, NULL);
    CHECK(push(fail, NULL, NULL, empty) == WEFTLINE_OK && push(fail, NULL, NULL, immune) == WEFTLINE_OK);
    CHECK(push(regardless, &counts[0], empty, NULL) == WEFTLINE_OK);
    CHECK(wait_for(immune) == WEFTLINE_OK && wait_for_all() == WEFTLINE_FAILED && counts[0] == 1);
    CHECK(wait_for(empty) == WEFTLINE_FAILED && wait_for(empty) == WEFTLINE_FAILED);
    api->release_var(api, empty);
    api->release_var(api, immune);
    return 0;
}

static void *push_for_ever(void *unused) {
    (void)unused;
    do {
        push_count();
        push_failure();
        wait_for_all();
    } while (sem_post(&started) == 0);
    return NULL;
}

int leave_a_thread_pushing(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, push_for_ever, NULL) == 0);
    return await_start();
}

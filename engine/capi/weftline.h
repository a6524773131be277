/* Weftline's C API: push operators, complete them and wait for them, from any thread.
 *
 * There is nothing to link. Python's `weftline.engine.c_api()` gives a capsule named
 * WEFTLINE_CAPSULE, whose pointer is a `const weftline_api *` that stays valid for ever.
 *
 * Every function may be called with or without the GIL. Those marked "takes the GIL" get it for
 * themselves. On a thread that C started, the others leave it alone, with the exceptions that the
 * manual's page on the C API lists.
 *
 * Later versions only add members at the end of `weftline_api`. */

#ifndef WEFTLINE_H
#define WEFTLINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFTLINE_API_VERSION 1
#define WEFTLINE_CAPSULE "weftline.c_api"

/* What the functions that return an int give. */
enum {
    WEFTLINE_OK = 0,
    WEFTLINE_FAILED = 1,      /* An operator failed or was cancelled, and this reports it. */
    WEFTLINE_TIMED_OUT = 2,
    WEFTLINE_REFUSED = 3,     /* A bad argument, a closed engine, a wait that could never end. */
    WEFTLINE_INTERRUPTED = 4  /* Ctrl-C, or a signal handler's SystemExit. It is left pending. */
};

/* Flags of `new_var`: `Var(empty=True)` and `Var(poison=False)`. */
enum { WEFTLINE_EMPTY = 1, WEFTLINE_NO_POISON = 2 };

/* A timeout, in place of a number of seconds. */
#define WEFTLINE_FOREVER (-1.0)

typedef struct weftline_var weftline_var;
typedef struct weftline_function weftline_function;
typedef struct weftline_done weftline_done;
typedef struct weftline_api weftline_api;

/* Says why a call gave NULL or something other than WEFTLINE_OK. Passing NULL for it is fine. */
typedef struct weftline_error {
    char message[2048]; /* Zero-terminated UTF-8, cut short if need be. */
} weftline_error;

/* A kind of operator. Set exactly one of `run` and `start`; the rest may be zero. Its functions
 * must not unwind. They are called without the GIL, except that the deleter may be called inside
 * `complete` or a refused `push`, and then has the GIL if that caller does. */
typedef struct weftline_definition {
    const char *name; /* For errors and profiles. */
    /* The operator ends when this returns. Anything but 0 is a failure. */
    int (*run)(void *payload);
    /* The operator ends when this has returned and `complete(done, ...)` has been called. */
    void (*start)(void *payload, weftline_done *done);
    /* Called exactly once for each push, whether the operator ran, failed, was skipped, was
     * cancelled or was refused; before its dependents start and before a wait for it returns. */
    void (*deleter)(void *payload);
    void *device;     /* A PyObject that is an `engine.Device`. By default, cpu(0). */
    const char *lane; /* "compute", which is the default, "copy" or "priority". */
    int always;       /* Run even if poisoned or cancelled. */
} weftline_definition;

/* One push. All may be zero. The arrays are read only during the call. */
typedef struct weftline_operator {
    void *payload;
    weftline_var *const *reads;
    size_t read_count;
    weftline_var *const *writes;
    size_t write_count;
    size_t nbytes; /* Counts against `max_pending_bytes`. */
    int32_t priority;
} weftline_operator;

struct weftline_api {
    uint32_t version; /* At least the WEFTLINE_API_VERSION that you compiled with, or stop. */
    uint32_t size;    /* Of this struct, in bytes. */

    /* A new variable, whose name may be NULL. Takes the GIL. */
    weftline_var *(*new_var)(const weftline_api *, const char *name, int flags, weftline_error *);
    /* The variables behind a PyObject, as `engine.vars_of` gives them. `*count` goes in as the
     * room in `vars`, and comes out as their number; with too little room, none is given and the
     * call is refused. Keeping the object's memory alive is up to you. Takes the GIL. */
    int (*vars_of)(const weftline_api *, void *object, weftline_var **vars, size_t *count,
                   weftline_error *);
    /* The `engine.Var`, as a PyObject that is borrowed until `release_var`. */
    void *(*var_object)(weftline_var *);
    /* Once for each variable that the first two gave. Its operators need not have ended. */
    void (*release_var)(const weftline_api *, weftline_var *);

    /* The result lasts as long as the process, so define each function once. Takes the GIL. */
    const weftline_function *(*define)(const weftline_api *, const weftline_definition *,
                                       weftline_error *);
    /* Like `engine.push`, or `engine.push_async` if the function has a `start`. */
    int (*push)(const weftline_function *, const weftline_operator *, weftline_error *);
    /* Exactly once for each `done`, from any thread. A `message` other than NULL fails the
     * operator, and is copied. */
    void (*complete)(weftline_done *, const char *message);

    /* Like `engine.wait` and `engine.waitall`. They take the GIL to report a failure. */
    int (*wait)(const weftline_api *, weftline_var *const *vars, size_t count, int write,
                double timeout, weftline_error *);
    int (*waitall)(const weftline_api *, double timeout, weftline_error *);
};

#ifdef Py_PYTHON_H
/* The default engine's table, or NULL with an exception set. The caller holds the GIL. */
static inline const weftline_api *weftline_import(void) {
    PyObject *module = PyImport_ImportModule("weftline.engine");
    PyObject *capsule = module ? PyObject_CallMethod(module, "c_api", NULL) : NULL;
    const weftline_api *api =
        capsule ? (const weftline_api *)PyCapsule_GetPointer(capsule, WEFTLINE_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    if (api && api->version < WEFTLINE_API_VERSION) {
        PyErr_SetString(PyExc_ImportError, "this module needs a later Weftline");
        return NULL;
    }
    return api;
}
#endif

#ifdef __cplusplus
}
#endif

#endif

/* The part of cuBLAS that is used, which refuses what cuBLAS documents that it refuses. */

#include "double.h"

enum { SUCCESS, NOT_STARTED, BAD_VALUE = 7, EXECUTION_FAILED = 13 };

typedef struct { Card *card; CUstream stream; } Session;

/* By columns. */
typedef struct { uintptr_t start; int64_t leading, between, is_transposed; } Matrices;
typedef struct { Matrices a, b, c; int64_t m, n, k, count, size; double alpha, beta; } Product;

int cublasCreate_v2(Session **made) {
    LOCKED;
    Card *card;
    REQUIRE(!note_call(__func__) && !current_card(&card), NOT_STARTED);
    *made = calloc(1, sizeof(Session));
    (*made)->card = card;
    return SUCCESS;
}

int cublasSetStream_v2(Session *session, CUstream stream) {
    session->stream = stream;
    return SUCCESS;
}

static char *element(Card *card, Product *p, Matrices x, int64_t at, int64_t row, int64_t column) {
    int64_t place = x.is_transposed ? column + row * x.leading : row + column * x.leading;
    return bytes_at(card, x.start + (at * x.between + place) * p->size, p->size);
}

static double value_of(Product *p, char *x) { return p->size == 4 ? *(float *)x : *(double *)x; }

static CUresult multiply(Card *card, Work *work) {
    Product *p = (Product *)work->words;
    for (int64_t cell = 0; cell < p->count * p->m * p->n; cell++) {
        int64_t row = cell % p->m, column = cell / p->m % p->n, at = cell / p->m / p->n;
        double sum = 0;
        for (int64_t k = 0; k < p->k; k++) {
            char *a = element(card, p, p->a, at, row, k), *b = element(card, p, p->b, at, k, column);
            REQUIRE(a && b, ILLEGAL_ADDRESS);
            sum += p->alpha * value_of(p, a) * value_of(p, b);
        }
        char *c = element(card, p, p->c, at, row, column);
        REQUIRE(c, ILLEGAL_ADDRESS);
        if (p->beta) sum += p->beta * value_of(p, c);
        if (p->size == 4) *(float *)c = sum;
        else *(double *)c = sum;
    }
    return OK;
}

static int start(const char *name, Session *session, Product p) {
    LOCKED;
    Card *card;
    REQUIRE(!note_call(name) && !current_card(&card) && card == session->card, EXECUTION_FAILED);
    REQUIRE(p.m > 0 && p.n > 0 && p.k > 0 && p.count > 0 && p.c.leading >= p.m, BAD_VALUE);
    REQUIRE(p.a.leading >= (p.a.is_transposed ? p.k : p.m), BAD_VALUE);
    REQUIRE(p.b.leading >= (p.b.is_transposed ? p.n : p.k), BAD_VALUE);
    void *words[sizeof p / 8];
    for (size_t at = 0; at < sizeof p / 8; at++) words[at] = (uint64_t *)&p + at;
    Work work = {.kind = KERNEL, .routine = multiply};
    return enqueue(card, session->stream, work, words, sizeof p / 8) ? EXECUTION_FAILED : SUCCESS;
}

#define GEMM(name, T) \
    int name(Session *session, int turns_a, int turns_b, int m, int n, int k, const T *alpha, \
             const T *a, int lda, long long next_a, const T *b, int ldb, long long next_b, \
             const T *beta, T *c, int ldc, long long next_c, int count) { \
        return start(#name, session, \
                     (Product){{(uintptr_t)a, lda, next_a, turns_a}, \
                               {(uintptr_t)b, ldb, next_b, turns_b}, \
                               {(uintptr_t)c, ldc, next_c}, m, n, k, count, sizeof(T), *alpha, *beta}); \
    }

GEMM(cublasSgemmStridedBatched, float)
GEMM(cublasDgemmStridedBatched, double)

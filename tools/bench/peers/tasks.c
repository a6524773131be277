/* The benchmark's graphs as OpenMP tasks with `depend`.
 *
 *     tasks chains  THREADS CHAINS TASKS
 *     tasks stencil THREADS WIDTH STEPS TURNS
 *     tasks churn   THREADS TURNS
 *
 * Each runs twice, and prints the seconds and the checksum of the second run.
 */

#include <inttypes.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t value;
    char padding[120]; /* No two cells share a cache line. */
} Cell;

/* The twin of the kernel of this name. */
static uint64_t churn(uint64_t left, uint64_t middle, uint64_t right, long turns) {
    uint64_t value = left + 3 * middle + 5 * right + 1;
    for (long turn = 0; turn < turns; turn++)
        value = (value ^ (value >> 29)) * UINT64_C(0x2545F4914F6CDD1D);
    return value;
}

/* The compiler would remove a task that did nothing. The count stands for a variable's version. */
static void spawn_chains(Cell *cells, long chains, long tasks) {
    for (long step = 0; step < tasks / chains; step++)
        for (Cell *cell = cells; cell < cells + chains; cell++) {
#pragma omp task firstprivate(cell) depend(inout : cell[0])
            cell->value++;
        }
}

static void spawn_stencil(Cell *cells, long width, long steps, long turns) {
    for (long step = 0; step < steps; step++) {
        Cell *source = cells + step % 2 * width, *target = cells + (step + 1) % 2 * width;
        for (long column = 0; column < width; column++) {
            Cell *middle = source + column, *out = target + column;
            Cell *left = middle - (column > 0), *right = middle + (column < width - 1);
#pragma omp task firstprivate(left, middle, right, out, turns) \
    depend(in : left[0], middle[0], right[0]) depend(out : out[0])
            out->value = churn(left->value, middle->value, right->value, turns);
        }
    }
}

int main(int count, char **words) {
    const char *graph = count > 1 ? words[1] : "";
    int is_chains = count == 5 && !strcmp(graph, "chains");
    int is_stencil = count == 6 && !strcmp(graph, "stencil");
    if (!is_chains && !is_stencil && !(count == 4 && !strcmp(graph, "churn"))) {
        fputs("expected chains, stencil or churn, and its numbers\n", stderr);
        return 2;
    }
    int threads = atoi(words[2]), team = 0;
    long first = atol(words[3]), cell_count = is_chains ? first : is_stencil ? 2 * first : 1;
    Cell *cells = calloc(cell_count, sizeof(Cell));
    if (!cells) {
        perror("calloc");
        return 1;
    }

    double seconds = 0;
    omp_set_dynamic(0);
    for (int run = 0; run < 2; run++) {
        for (long at = 0; at < cell_count; at++)
            cells[at].value = is_stencil ? at : 0;
#pragma omp parallel num_threads(threads)
#pragma omp single
        {
            team = omp_get_num_threads();
            double started = omp_get_wtime();
            if (is_chains)
                spawn_chains(cells, first, atol(words[4]));
            else if (is_stencil)
                spawn_stencil(cells, first, atol(words[4]), atol(words[5]));
            else
                cells->value = churn(cells->value, 0, 0, first);
#pragma omp taskwait
            seconds = omp_get_wtime() - started;
        }
    }
    if (team != threads) {
        fprintf(stderr, "OpenMP gave %d threads, not %d\n", team, threads);
        return 1;
    }

    uint64_t checksum = 0;
    for (long at = 0; at < cell_count; at++)
        checksum += cells[at].value;
    printf("%.9f %" PRIu64 "\n", seconds, checksum);
    free(cells);
    return 0;
}

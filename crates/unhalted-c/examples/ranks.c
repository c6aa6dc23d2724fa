// What each MPI rank lost while it computed: mpicc ranks.c $(pkg-config --cflags --libs unhalted)

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unhalted.h>

enum { EVENTS = 3 };

static void check(unhalted_status status) {
    if (status != UNHALTED_OK) {
        (void)fprintf(stderr, "%s\n", unhalted_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int count, char **arguments) {
    int rank, size;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    unhalted_set *set;
    int64_t own[EVENTS];
    check(unhalted_set_create("task-clock,cpu-wait,context-switches", &set));
    MPI_Barrier(MPI_COMM_WORLD);
    check(unhalted_start(set));
    for (volatile int turn = 0; turn < 50000000; turn++) {
    }
    check(unhalted_stop(set, own, EVENTS));
    check(unhalted_set_destroy(&set));

    int64_t(*all)[EVENTS] = calloc((size_t)size, sizeof(*all));
    MPI_Gather(own, EVENTS, MPI_INT64_T, all, EVENTS, MPI_INT64_T, 0, MPI_COMM_WORLD);
    for (int other = 0; rank == 0 && all && other < size; other++)
        printf("rank %d ran %.1f ms, waited %.1f ms for a CPU, and was switched %d times\n", other,
               (double)all[other][0] / 1e6, (double)all[other][1] / 1e6, (int)all[other][2]);
    free(all);
    return MPI_Finalize();
}

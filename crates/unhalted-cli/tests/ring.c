// An MPI program. Usage: ring MS. Each rank uses MS milliseconds of CPU time, in ten steps that end in an allreduce.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STEP_COUNT = 10 };

static double get_thread_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(int argument_count, char **arguments) {
    MPI_Init(&argument_count, &arguments);
    int one = 1, rank_count = 0, rank = 0;
    for (int step = 0; step < STEP_COUNT; step++) {
        double end = get_thread_time_ms() + strtod(arguments[1], NULL) / STEP_COUNT;
        while (get_thread_time_ms() < end)
            for (volatile int iteration = 0; iteration < 10000; iteration++) {
            }
        MPI_Allreduce(&one, &rank_count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        printf("%d ranks agree\n", rank_count);
    return MPI_Finalize();
}

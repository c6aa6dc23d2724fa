// Counts a loop, and then two regions: cc count.c $(pkg-config --cflags --libs unhalted)

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unhalted.h>

enum { EVENTS = 5 };

static void check(unhalted_status status) {
    if (status != UNHALTED_OK) {
        (void)fprintf(stderr, "%s: %s\n", unhalted_status_message(status), unhalted_last_error());
        exit(1);
    }
}

static void work(void) {
    for (volatile int turn = 0; turn < 2000000; turn++) {
    }
}

int main(void) {
    unhalted_set *set;
    int64_t values[EVENTS];
    check(unhalted_set_create("task-clock,context-switches,page-faults,stealtime:::TOTAL,PAPI_TOT_INS", &set));
    check(unhalted_start(set));
    work();
    check(unhalted_stop(set, values, EVENTS));
    for (size_t index = 0; index < EVENTS; index++) {
        unhalted_event_info event;
        check(unhalted_set_event_at(set, index, &event));
        if (values[index] == UNHALTED_UNKNOWN)
            printf("%-20s unknown: %s\n", event.name, event.description);
        else
            printf("%-20s %" PRId64 " %s\n", event.name, values[index], event.unit);
    }
    check(unhalted_set_destroy(&set));

    unhalted_regions *regions;
    check(unhalted_regions_create("task-clock,context-switches", &regions));
    check(unhalted_region_begin(regions, "solve"));
    for (int step = 0; step < 3; step++) {
        check(unhalted_region_begin(regions, "step"));
        work();
        check(unhalted_region_end(regions, "step"));
    }
    check(unhalted_region_end(regions, "solve"));
    check(unhalted_regions_print(regions, 2));
    check(unhalted_regions_destroy(&regions));
    return 0;
}

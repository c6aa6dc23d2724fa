// Counts of workloads whose true values are known.

#include "common.h"

static long long values[3];

static void check_read_accum_and_reset(void) {
    int set = create_set(FAULTS);
    assert(!PAPI_read(set, values));
    PRINT(values[0]);
    cause_faults(1000, 0);
    assert(!PAPI_start(set));
    cause_faults(1000, 0);
    assert(!PAPI_read(set, values));
    CHECK_FAULTS(values[0], 1000);
    cause_faults(500, 0);
    values[0] = 10000;
    assert(!PAPI_accum(set, values));
    CHECK_FAULTS(values[0], 11500);
    cause_faults(500, 0);
    long long before = PAPI_get_real_cyc(), timestamp = 0;
    assert(!PAPI_read_ts(set, values, &timestamp));
    CHECK_RANGE(timestamp, before, PAPI_get_real_cyc());
    CHECK_FAULTS(values[0], 500);
    assert(!PAPI_reset(set));
    cause_faults(250, 0);
    assert(!PAPI_stop(set, values));
    CHECK_FAULTS(values[0], 250);

    cause_faults(1000, 0);
    assert(!PAPI_read(set, &values[1]));
    PRINT(values[1] == values[0]);
    assert(!PAPI_start(set));
    cause_faults(500, 0);
    assert(!PAPI_stop(set, NULL) && !PAPI_read(set, values));
    CHECK_FAULTS(values[0], 500);
    assert(!PAPI_reset(set) && !PAPI_read(set, values));
    PRINT(values[0]);
    destroy_set(set);
}

// The bounds allow for steal, which the real PAPI counts as task time, and unhalted only for up to 10 ms.
static void check_task_time(int set) {
    long long start_ns = read_clock_ns(CLOCK_MONOTONIC);
    assert(!PAPI_start(set));
    usleep(50000);
    spin_for_ms(30);
    cause_faults(500, 0);
    assert(!PAPI_stop(set, values));
    CHECK_RANGE(values[0], 15000000, read_clock_ns(CLOCK_MONOTONIC) - start_ns - 35000000);
    CHECK_FAULTS(values[1], 500);
}

static void check_add_and_remove(void) {
    int set = create_set(TASK_CLOCK);
    assert(!PAPI_add_named_event(set, FAULTS) && !PAPI_add_named_event(set, SWITCHES));
    assert(!PAPI_start(set) && !PAPI_stop(set, values) && !PAPI_remove_named_event(set, SWITCHES));
    check_task_time(set);
    check_task_time(set);
    destroy_set(set);
}

// Several events that all come from the kernel's perf events are read together.
static void check_perf_group(void) {
    int set = create_set("perf::MAJOR-FAULTS");
    assert(!PAPI_add_named_event(set, FAULTS) && !PAPI_add_named_event(set, "perf::MINOR-FAULTS") && !PAPI_start(set));
    cause_faults(500, 0);
    assert(!PAPI_stop(set, values));
    CHECK_FAULTS(values[0], 0);
    CHECK_FAULTS(values[1], 500);
    CHECK_FAULTS(values[2], 500);
    destroy_set(set);
}

// As PolyBench's harness does, this counts one event at a time with one set.
static void check_one_event_at_a_time(void) {
    const char *const names[] = {FAULTS, "perf::MINOR-FAULTS", "perf::PERF_COUNT_SW_PAGE_FAULTS"};
    int set = PAPI_NULL;
    assert(!PAPI_create_eventset(&set));
    for (int index = 0; index < 3; index++) {
        assert(!PAPI_add_event(set, get_code(names[index])) && !PAPI_start(set));
        cause_faults(500, 0);
        assert(!PAPI_read(set, values) && !PAPI_stop(set, NULL) && !PAPI_remove_event(set, get_code(names[index])));
        CHECK_FAULTS(values[0], 500);
    }
    PRINT(PAPI_destroy_eventset(&set));
}

static void check_multiplexing(void) {
    int set = create_set(NULL);
    PRINT(PAPI_multiplex_init());
    PRINT(PAPI_set_multiplex(set));
    PRINT(PAPI_set_multiplex(set));
    PRINT(PAPI_get_multiplex(set));
    PRINT(get_state(set));
    assert(!PAPI_add_named_event(set, TASK_CLOCK) && !PAPI_add_named_event(set, FAULTS));
    check_task_time(set);
    assert(!PAPI_start(set));
    cause_faults(500, 0);
    assert(!PAPI_accum(set, values));
    cause_faults(250, 0);
    assert(!PAPI_stop(set, &values[1]));
    CHECK_FAULTS(values[2], 250);
    destroy_set(set);
}

static void check_timers(void) {
    long long real_ns = read_clock_ns(CLOCK_REALTIME), thread_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    long long times[] = {PAPI_get_real_nsec(), PAPI_get_real_usec(), PAPI_get_virt_nsec(), PAPI_get_virt_usec()};
    CHECK_RANGE(times[0], real_ns - 1000, read_clock_ns(CLOCK_REALTIME));
    CHECK_RANGE(times[1], real_ns / 1000, read_clock_ns(CLOCK_REALTIME) / 1000);
    CHECK_RANGE(times[2], thread_ns - 1000, read_clock_ns(CLOCK_THREAD_CPUTIME_ID));
    CHECK_RANGE(times[3], thread_ns / 1000, read_clock_ns(CLOCK_THREAD_CPUTIME_ID) / 1000);
    long long real_cycles = PAPI_get_real_cyc(), virtual_cycles = PAPI_get_virt_cyc();
    spin_for_ms(10);
    PRINT(PAPI_get_real_cyc() - real_cycles > 100000);
    PRINT(PAPI_get_virt_cyc() - virtual_cycles > 100000);
}

int main(void) {
    init_library();
    check_read_accum_and_reset();
    check_add_and_remove();
    check_perf_group();
    check_one_event_at_a_time();
    check_multiplexing();
    check_timers();
    PAPI_shutdown();
    return 0;
}

// What only unhalted's library does: bad input that crashes the real PAPI, features that either of them lacks, and the
// documented differences.

#include "common.h"
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sys/time.h>
#include <sys/wait.h>

static long long values[3];
static int shared_set;

static int count_open_files(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    assert(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void check_bad_arguments(void) {
    int set = create_set(NULL), count = -1;
    const int statuses[] = {
        PAPI_list_events(set, NULL, NULL),
        PAPI_list_events(set, NULL, &count),
        PAPI_remove_event(set, PAPI_TOT_INS),
        PAPI_add_named_event(set, NULL),
        PAPI_add_named_event(set, "\xff"),
        PAPI_read_ts(set, values, NULL),
        PAPI_query_named_event(NULL),
        PAPI_enum_event(NULL, PAPI_ENUM_FIRST),
        PAPI_get_component_index(NULL),
        PAPI_list_threads(NULL, NULL),
        PAPI_get_thr_specific(PAPI_USR1_TLS, NULL),
        PAPI_lock(PAPI_NUM_LOCK),
        PAPI_ipc(NULL, NULL, NULL, NULL),
    };
    for (size_t index = 0; index < sizeof(statuses) / sizeof(*statuses); index++)
        assert(statuses[index] == PAPI_EINVAL);
    assert(PAPI_add_named_event(set, "cs,faults") == PAPI_ENOEVNT);
    assert(PAPI_attach(set, ULONG_MAX) == PAPI_ESYS && errno == ESRCH);
    assert(PAPI_read(INT_MAX, values) == PAPI_ENOEVST && PAPI_read(INT_MIN, values) == PAPI_ENOEVST);
    assert(!PAPI_strerror(INT_MIN) && !PAPI_get_component_info(-1));
    destroy_set(set);
}

static void check_missing_features(void) {
    int set = create_set(TASK_CLOCK);
    void *device = NULL;
    assert(PAPI_overflow(set, get_code(TASK_CLOCK), 1000, 0, NULL) == PAPI_ENOSUPP);
    assert(PAPI_profil(values, sizeof(values), NULL, 2, set, get_code(TASK_CLOCK), 1000, 0) == PAPI_ENOSUPP);
    assert(PAPI_write(set, values) == PAPI_ENOSUPP && !PAPI_get_shared_lib_info());
    assert(PAPI_enum_dev_type(PAPI_DEV_TYPE_ENUM__ALL, &device) == PAPI_ENOCMP);
    assert(PAPI_add_named_event(set, "uncore_absent/event=1/") == PAPI_ENOEVNT && PAPI_num_events(set) == 1);
    PAPI_perror("expected");
    destroy_set(set);

    float seconds[2], rate;
    int expected = PAPI_query_event(PAPI_TOT_INS);
    assert(PAPI_ipc(&seconds[0], &seconds[1], values, &rate) == expected);
    assert(PAPI_rate_stop() == (expected == PAPI_OK ? PAPI_OK : PAPI_ENOEVNT));
    assert(PAPI_flops_rate(PAPI_TOT_INS, &seconds[0], &seconds[1], values, &rate) == PAPI_ENOEVNT);
}

static void check_names(void) {
    char name[PAPI_MAX_STR_LEN];
    assert(!PAPI_event_code_to_name(get_code("perf::task-clock"), name) && !strcmp(name, TASK_CLOCK));
    int component = PAPI_get_component_index("stealtime"), code = PAPI_NATIVE_MASK, count = 1;
    assert(!PAPI_enum_cmp_event(&code, PAPI_ENUM_FIRST, component) && code == get_code("stealtime:::TOTAL"));
    while (PAPI_enum_event(&code, PAPI_ENUM_EVENTS) == PAPI_OK)
        count++;
    assert(count == 1 + sysconf(_SC_NPROCESSORS_ONLN) && PAPI_COMPONENT_INDEX(code) == component);
    assert(PAPI_get_component_info(component)->num_native_events == count);

    code = PAPI_NATIVE_MASK;
    assert(!PAPI_enum_event(&code, PAPI_ENUM_FIRST));
    do {
        assert(!PAPI_event_code_to_name(code, name) && get_code(name) == code);
    } while (PAPI_enum_event(&code, PAPI_ENUM_EVENTS) == PAPI_OK);
}

// These are the last fields of their structs, so they also show that the library has the header's layouts.
static void check_descriptions(void) {
    static PAPI_event_info_t info;
    assert(!PAPI_get_event_info(PAPI_L3_ICW, &info) && info.count == 0 && !strncmp(info.note, "PAPI_L3_ICW: ", 13));
    const PAPI_hw_info_t *hardware = PAPI_get_hardware_info();
    assert(hardware->clock_mhz == hardware->cpu_max_mhz && (int)hardware->mhz == hardware->cpu_max_mhz);
    assert(hardware->sockets * hardware->cores * hardware->threads >= hardware->totalcpus);
    const PAPI_address_map_t *map = &PAPI_get_executable_info()->address_info;
    assert((char *)&info >= (char *)map->bss_start && (char *)&info < (char *)map->bss_end);

    unsigned long id = 0;
    void *pointer = NULL;
    PAPI_all_thr_spec_t threads = {1, &id, &pointer};
    assert(!PAPI_set_thr_specific(PAPI_USR2_TLS, &info));
    assert(!PAPI_get_thr_specific(PAPI_USR2_TLS | PAPI_TLS_ALL_THREADS, (void **)&threads));
    assert(threads.num == 1 && id == (unsigned long)getpid() && pointer == &info);
}

// Each component can have one running set, and switches are counted in the user domain too.
static void check_steal_and_switches(void) {
    int set = create_set(SWITCHES), steal_set = create_set(NULL);
    assert(!PAPI_cleanup_eventset(steal_set));
    int steal_status = PAPI_add_named_event(steal_set, "stealtime:::TOTAL");
    assert(steal_status == PAPI_OK || steal_status == PAPI_ENOEVNT);
    long long start_ns = read_clock_ns(CLOCK_MONOTONIC);
    assert(!PAPI_start(set) && (steal_status || !PAPI_start(steal_set)));
    for (int index = 0; index < 20; index++)
        usleep(1000);
    assert(!PAPI_stop(set, values) && (steal_status || !PAPI_stop(steal_set, &values[1])));
    CHECK_RANGE(values[0], 10, 200);
    // In microseconds. Steal is accounted late, so some can be from before the start.
    long long elapsed_us = (read_clock_ns(CLOCK_MONOTONIC) - start_ns) / 1000;
    CHECK_RANGE(steal_status ? 0 : values[1], 0, (elapsed_us + 1000000) * sysconf(_SC_NPROCESSORS_ONLN));
    destroy_set(set);
    destroy_set(steal_set);
}

static void check_removing_the_first_event(void) {
    int set = create_set(TASK_CLOCK);
    assert(!PAPI_add_named_event(set, FAULTS) && !PAPI_remove_named_event(set, TASK_CLOCK) && !PAPI_start(set));
    cause_faults(500, 0);
    assert(!PAPI_stop(set, values));
    CHECK_FAULTS(values[0], 500);
    destroy_set(set);
}

static void *use_shared_set(void *unused) {
    // The task time of another thread is not readable, and is not reported as a count.
    assert(PAPI_read(shared_set, values) == PAPI_EINVAL && PAPI_reset(shared_set) == PAPI_EINVAL);
    assert(PAPI_stop(shared_set, values) == PAPI_ECLOST && values[0] == -1 && get_state(shared_set) == PAPI_STOPPED);
    // Once stopped, it counts the thread that starts it.
    assert(!PAPI_start(shared_set));
    cause_faults(500, 0);
    assert(!PAPI_stop(shared_set, values));
    CHECK_FAULTS(values[1], 500);
    return unused;
}

static void check_another_thread_and_process(void) {
    pthread_t thread;
    int status;
    shared_set = create_set(TASK_CLOCK);
    assert(!PAPI_add_named_event(shared_set, FAULTS) && !PAPI_start(shared_set));
    assert(!pthread_create(&thread, NULL, use_shared_set, NULL) && !pthread_join(thread, NULL));

    assert(!PAPI_start(shared_set));
    if (fork() == 0) {
        assert(PAPI_read(shared_set, values) == PAPI_EINVAL && !PAPI_stop(shared_set, NULL) && !PAPI_start(shared_set));
        cause_faults(2000, 0);
        assert(!PAPI_read(shared_set, values));
        PAPI_shutdown();
        _exit(values[1] < 2000);
    }
    assert(wait(&status) > 0 && status == 0);
    cause_faults(500, 0);
    assert(!PAPI_stop(shared_set, values));
    CHECK_FAULTS(values[1], 500);
    destroy_set(shared_set);
}

static volatile sig_atomic_t signal_count;

static void read_in_handler(int signal_number) {
    long long value;
    // The signal can arrive during a call on the same set, where waiting for its lock would never end.
    int status = PAPI_read(shared_set, &value); // NOLINT(bugprone-signal-handler)
    if (signal_number != SIGALRM || (status != PAPI_OK && status != PAPI_EMISC))
        abort();
    signal_count++;
}

static void check_signal_handler(void) {
    shared_set = create_set(FAULTS);
    assert(!PAPI_start(shared_set) && !PAPI_read(shared_set, values) && signal(SIGALRM, read_in_handler) != SIG_ERR);
    assert(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
    while (signal_count < 50)
        assert(!PAPI_read(shared_set, values));
    assert(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) && !PAPI_stop(shared_set, NULL));
    destroy_set(shared_set);
}

static void check_disabled_component(void) {
    PAPI_shutdown();
    assert(!PAPI_disable_component_by_name("stealtime"));
    init_library();
    assert(PAPI_get_component_info(1)->disabled && PAPI_query_named_event("stealtime:::TOTAL") == PAPI_ECMP_DISABLED);
}

int main(void) {
    int set = PAPI_NULL, file_count = count_open_files();
    assert(PAPI_create_eventset(&set) == PAPI_ENOINIT);
    init_library();
    check_bad_arguments();
    check_missing_features();
    check_names();
    check_descriptions();
    check_steal_and_switches();
    check_removing_the_first_event();
    check_another_thread_and_process();
    check_signal_handler();
    assert(!PAPI_start(create_set(FAULTS)));
    check_disabled_component();
    assert(count_open_files() == file_count);
    return 0;
}

// Domains, and sets that count a CPU. Both need privileges.

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "common.h"
#include <sched.h>

static long long count_faults(int set) {
    long long value = 0;
    assert(!PAPI_start(set));
    cause_faults(500, 0);
    cause_faults(1000, 1);
    assert(!PAPI_stop(set, &value));
    destroy_set(set);
    return value;
}

static void check_domains(void) {
    CHECK_FAULTS(count_faults(create_set(FAULTS)), 500);
    PRINT(PAPI_set_domain(PAPI_DOM_KERNEL));
    PRINT(PAPI_get_opt(PAPI_DEFDOM, NULL));
    CHECK_FAULTS(count_faults(create_set(FAULTS)), 1000);
    PRINT(PAPI_set_domain(PAPI_DOM_ALL));
    CHECK_FAULTS(count_faults(create_set(FAULTS)), 1500);
    CHECK_FAULTS(count_faults(create_set(FAULTS ":u=1:k=0")), 500);

    int set = create_set(NULL);
    PAPI_option_t option = {.domain = {.eventset = set, .domain = PAPI_DOM_USER}};
    PRINT(PAPI_set_opt(PAPI_DOMAIN, &option));
    option.domain.domain = 0;
    PRINT(PAPI_get_opt(PAPI_DOMAIN, &option));
    PRINT(option.domain.domain);
    assert(!PAPI_add_named_event(set, FAULTS));
    CHECK_FAULTS(count_faults(set), 500);
}

static void check_switches(void) {
    long long switch_count = 0;
    int set = create_set(SWITCHES);
    assert(!PAPI_start(set));
    for (int index = 0; index < 20; index++)
        usleep(1000);
    assert(!PAPI_stop(set, &switch_count));
    CHECK_RANGE(switch_count, 10, 200);
    destroy_set(set);
}

static void check_cpu_attach(void) {
    cpu_set_t cpus;
    int cpu = sched_getcpu();
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    assert(!sched_setaffinity(0, sizeof(cpus), &cpus));
    int set = create_set(NULL);
    PAPI_option_t option = {.cpu = {.eventset = set, .cpu_num = (unsigned)cpu}};
    PRINT(PAPI_set_opt(PAPI_CPU_ATTACH, &option));
    option.granularity = (PAPI_granularity_option_t){.eventset = set, .granularity = PAPI_GRN_SYS};
    PRINT(PAPI_set_opt(PAPI_GRANUL, &option));
    PRINT(get_state(set));
    PRINT(PAPI_add_named_event(set, "perf::CPU-CLOCK"));
    long long clock_ns = 0, start_ns = read_clock_ns(CLOCK_MONOTONIC);
    assert(!PAPI_start(set));
    // A CPU's clock also advances while this thread sleeps.
    usleep(30000);
    assert(!PAPI_stop(set, &clock_ns));
    CHECK_RANGE(clock_ns, 25000000, read_clock_ns(CLOCK_MONOTONIC) - start_ns + 1000000);
    destroy_set(set);
}

int main(void) {
    init_library();
    check_domains();
    check_switches();
    check_cpu_attach();
    return 0;
}

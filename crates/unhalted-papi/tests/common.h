// Helpers of the test programs. Those that are built against both libraries must print the same with each, so they
// print statuses, and whether a count is within the bounds that the workload implies.

#include <assert.h>
#include <papi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define TASK_CLOCK "perf::TASK-CLOCK"
#define SWITCHES "perf::CONTEXT-SWITCHES"
#define FAULTS "perf::PAGE-FAULTS"

// The page faults that the libraries and the tests' own code may add to a count.
enum { MAX_EXTRA_FAULTS = 200 };

#define PRINT(expression) printf("%s: %lld\n", #expression, (long long)(expression))

#define CHECK_RANGE(value, min, max) check_range(#value, value, min, max)
#define CHECK_FAULTS(value, expected) check_range(#value, value, expected, (expected) + MAX_EXTRA_FAULTS)

static inline void check_range(const char *name, long long value, long long min, long long max) {
    if (value < min || value > max) {
        (void)fprintf(stderr, "%s is %lld, expected %lld to %lld\n", name, value, min, max);
        exit(1);
    }
    printf("%s is in range\n", name);
}

static inline long long read_clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline void spin_for_ms(int duration_ms) {
    long long end_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) + duration_ms * 1000000LL;
    while (read_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns) {
    }
}

// Causes one page fault for each page: in user mode, or in the kernel, which then writes to the page.
static inline void cause_faults(int page_count, int in_kernel) {
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = page_size * (size_t)page_count;
    char *memory = (char *)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(memory != MAP_FAILED);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t offset = 0; offset < size; offset += page_size) {
        if (in_kernel)
            assert(getcwd(memory + offset, page_size));
        else
            ((volatile char *)memory)[offset] = 1;
    }
    munmap(memory, size);
}

static inline void init_library(void) { assert(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT); }

// Creates a set with the event `name`, or if that is null, an empty set of the CPU's component.
static inline int create_set(const char *name) {
    int set = PAPI_NULL;
    assert(PAPI_create_eventset(&set) == PAPI_OK);
    assert((name ? PAPI_add_named_event(set, name) : PAPI_assign_eventset_component(set, 0)) == PAPI_OK);
    return set;
}

static inline void destroy_set(int set) {
    assert(PAPI_cleanup_eventset(set) == PAPI_OK && PAPI_destroy_eventset(&set) == PAPI_OK);
}

static inline int get_code(const char *name) {
    int code = 0;
    assert(PAPI_event_name_to_code(name, &code) == PAPI_OK);
    return code;
}

static inline int get_state(int set) {
    int state = 0;
    assert(PAPI_state(set, &state) == PAPI_OK);
    return state;
}

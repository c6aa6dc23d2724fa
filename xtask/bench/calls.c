// Times unhalted.h, unhalted's papi.h and the real PAPI. Each line that it prints is a caller and a case, a tab, and
// nanoseconds. It is linked with the real PAPI, and loads the other library by name, since both have the same symbols.

#include <dlfcn.h>
#include <papi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unhalted.h>

enum { BATCHES = 21, CALLS = 5000, CALLERS = 3 };

// One implementation of PAPI, and the set that is being timed.
struct papi {
    void *library;
    int set;
    __typeof__(PAPI_start) *start;
    __typeof__(PAPI_reset) *reset;
    __typeof__(PAPI_read) *read;
    __typeof__(PAPI_stop) *stop;
};

// Calls a function that is not timed.
#define CALL(papi, function, ...) ((__typeof__(function) *)dlsym((papi)->library, #function))(__VA_ARGS__)

typedef void timed_call(struct papi *papi);

static struct papi our_papi, real_papi;
static unhalted_set *set;
static long long values[3];

static void require(int holds, const char *action) {
    if (!holds) {
        (void)fprintf(stderr, "%s failed: %s\n", action, unhalted_last_error());
        exit(1);
    }
}

static double read_clock_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The callers take turns, since the machine's speed drifts. A null call is left out.
static void time_calls(const char *name, timed_call *c_call, timed_call *papi_call, timed_call *peer_call) {
    const char *const callers[CALLERS] = {"C", "papi.h", "peer"};
    timed_call *const calls[CALLERS] = {c_call, papi_call, peer_call};
    struct papi *const arguments[CALLERS] = {NULL, &our_papi, &real_papi};
    double times[CALLERS][BATCHES];
    for (int batch = 0; batch < BATCHES; batch++)
        for (int caller = 0; caller < CALLERS; caller++) {
            double start = read_clock_ns();
            for (int call = 0; calls[caller] && call < CALLS; call++)
                calls[caller](arguments[caller]);
            times[caller][batch] = (read_clock_ns() - start) / CALLS;
        }
    for (int caller = 0; caller < CALLERS; caller++) {
        qsort(times[caller], BATCHES, sizeof(double), compare_doubles);
        if (calls[caller])
            printf("%s %s\t%.1f\n", callers[caller], name, times[caller][BATCHES / 2]);
    }
}

static void start_and_stop(struct papi *papi) {
    if (papi)
        require(!papi->start(papi->set) && !papi->stop(papi->set, values), "PAPI_start and PAPI_stop");
    else
        require(!unhalted_start(set) && !unhalted_stop(set, values, 3), "unhalted_start and unhalted_stop");
}

static void read_set(struct papi *papi) {
    require(!(papi ? papi->read(papi->set, values) : unhalted_read(set, values, 3)), "reading");
}

// What Caliper does for each snapshot.
static void read_and_reset(struct papi *papi) {
    require(!papi->read(papi->set, values) && !papi->reset(papi->set), "PAPI_read and PAPI_reset");
}

// What PAPI's stealtime component does, which Debian does not build.
static void scan_proc_stat(struct papi *papi) {
    (void)papi;
    char line[BUFSIZ];
    FILE *file = fopen("/proc/stat", "r");
    require(file != NULL, "opening /proc/stat");
    while (fgets(line, sizeof(line), file) && !strncmp(line, "cpu", 3)) {
        char *rest = strchr(line, ' ');
        for (int column = 0; rest && column < 8; column++)
            values[0] = strtoll(rest, &rest, 10);
    }
    (void)fclose(file);
}

static void load_papi(struct papi *papi, const char *file) {
    papi->library = dlopen(file, RTLD_NOW);
    require(papi->library != NULL, "dlopen");
    papi->start = dlsym(papi->library, "PAPI_start");
    papi->reset = dlsym(papi->library, "PAPI_reset");
    papi->read = dlsym(papi->library, "PAPI_read");
    papi->stop = dlsym(papi->library, "PAPI_stop");
    papi->set = PAPI_NULL;
    require(CALL(papi, PAPI_library_init, PAPI_VER_CURRENT) == PAPI_VER_CURRENT, "PAPI_library_init");
    require(!CALL(papi, PAPI_create_eventset, &papi->set), "PAPI_create_eventset");
}

static void replace_papi_events(struct papi *papi, int domain, const char *const *names, int count) {
    papi->stop(papi->set, NULL);
    require(!CALL(papi, PAPI_cleanup_eventset, papi->set) && !CALL(papi, PAPI_set_domain, domain), "PAPI_set_domain");
    for (int index = 0; index < count; index++)
        require(!CALL(papi, PAPI_add_named_event, papi->set, names[index]), names[index]);
}

static void replace_c_events(const char *events) {
    require(!unhalted_set_destroy(&set) && !unhalted_set_create(events, &set), "unhalted_set_create");
}

// Gives each caller the same events: `c_events`, or `count` of PAPI's from index `first` on.
static void replace_events(const char *c_events, int domain, int first, int count) {
    const char *const names[] = {"perf::TASK-CLOCK", "perf::CONTEXT-SWITCHES", "perf::PAGE-FAULTS"};
    replace_c_events(c_events);
    replace_papi_events(&our_papi, domain, names + first, count);
    replace_papi_events(&real_papi, domain, names + first, count);
}

static void time_reads(const char *name) {
    require(!unhalted_start(set) && !our_papi.start(our_papi.set) && !real_papi.start(real_papi.set), "starting");
    time_calls(name, read_set, read_set, read_set);
}

static void time_steal(const char *name, const char *c_events) {
    replace_c_events(c_events);
    replace_papi_events(&our_papi, PAPI_DOM_USER, (const char *const[]){"stealtime:::TOTAL"}, 1);
    require(!unhalted_start(set) && !our_papi.start(our_papi.set), "starting");
    time_calls(name, read_set, read_set, scan_proc_stat);
}

int main(int count, char **arguments) {
    load_papi(&our_papi, "libunhalted-papi.so");
    if (count > 1) {
        time_steal(arguments[1], "steal");
        return 0;
    }
    load_papi(&real_papi, NULL);
    require(real_papi.read == PAPI_read && our_papi.read != PAPI_read, "loading both libraries");

    replace_events("task-clock,context-switches", PAPI_DOM_ALL, 0, 2);
    time_reads("task time and switches");
    time_calls("read and reset", NULL, read_and_reset, read_and_reset);
    replace_events("task-clock,context-switches,page-faults", PAPI_DOM_ALL, 0, 3);
    time_calls("start and stop", start_and_stop, start_and_stop, start_and_stop);
    time_reads("with page faults");
    // The kernel's accounting does not tell faults in user mode from the others, so these take a perf event.
    replace_events("task-clock,context-switches,page-faults:u", PAPI_DOM_USER, 0, 3);
    time_calls("start and stop with a perf event", NULL, start_and_stop, start_and_stop);
    time_reads("with a perf event");
    replace_events("page-faults:u", PAPI_DOM_USER, 2, 1);
    time_calls("start and stop of one perf event", NULL, start_and_stop, start_and_stop);
    time_reads("one perf event");
    time_steal("steal and busy", "steal,busy");
    return 0;
}

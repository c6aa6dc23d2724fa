// Everything that a caller can get wrong is an error, and nothing leaks. This is built as C and as C++.

#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unhalted.h>
#include <unistd.h>

enum { THREADS = 64, ROUNDS = 20 };

static unhalted_set *set;
static unhalted_regions *regions;

static int open_files(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    assert(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void bad_arguments(void) {
    unhalted_set *none = set;
    unhalted_event_info info;
    int64_t values[2];
    assert(unhalted_set_create("task-clok", &none) == UNHALTED_BAD_ARGUMENT && !none);
    assert(strstr(unhalted_last_error(), "near: task-clock"));
    const unhalted_status refused[] = {
        unhalted_set_create(NULL, &none),
        unhalted_set_create("", &none),
        unhalted_set_create("\xff", &none),
        unhalted_set_create("cs", NULL),
        unhalted_set_create_for("cs", 9, 0, &none),
        unhalted_set_create_for("cs", UNHALTED_CPU, 60000, &none),
        unhalted_set_create_for("cs", UNHALTED_PROCESS, -1, &none),
        unhalted_start(NULL),
        unhalted_reset(NULL),
        unhalted_read(NULL, values, 2),
        unhalted_read(set, NULL, 2),
        unhalted_read(set, values, 1),
        unhalted_stop(set, values, 1),
        unhalted_set_size(set, NULL),
        unhalted_set_event_at(set, 2, &info),
        unhalted_set_destroy(NULL),
        unhalted_event_count(NULL),
        unhalted_event_at((size_t)-1, &info),
        unhalted_region_begin(NULL, "a"),
        unhalted_region_begin(regions, NULL),
        unhalted_region_begin(regions, ""),
        unhalted_region_total(regions, "never", 0, values, 2, NULL),
        unhalted_regions_print(regions, -1),
    };
    for (size_t index = 0; index < sizeof(refused) / sizeof(*refused); index++)
        assert(refused[index] == UNHALTED_BAD_ARGUMENT);
    assert(unhalted_start(set) == UNHALTED_BAD_STATE && unhalted_region_end(regions, "a") == UNHALTED_BAD_STATE);
    assert(unhalted_set_destroy(&none) == UNHALTED_OK && strlen(unhalted_status_message(-2147483647 - 1)) > 0);
}

static void after_a_fork(void) {
    int64_t values[2];
    int status;
    if (fork() == 0) {
        assert(unhalted_read(set, values, 2) == UNHALTED_AFTER_FORK &&
               unhalted_stop(set, NULL, 0) == UNHALTED_AFTER_FORK);
        assert(unhalted_region_begin(regions, "a") == UNHALTED_AFTER_FORK && !unhalted_set_destroy(&set));
        assert(!unhalted_set_create("task-clock", &set) && !unhalted_start(set) && !unhalted_read(set, values, 1));
        _exit(values[0] < 0);
    }
    assert(wait(&status) > 0 && status == 0 && unhalted_read(set, values, 2) == UNHALTED_OK && values[0] > 0);
}

static void *on_another_thread(void *unused) {
    int64_t values[4];
    assert(unhalted_read(set, values, 4) == UNHALTED_WRONG_THREAD && unhalted_reset(set) == UNHALTED_WRONG_THREAD);
    for (int round = 0; round < ROUNDS; round++) {
        unhalted_set *own;
        assert(!unhalted_set_create("task-clock,cs,cpu-wait,steal", &own) && !unhalted_start(own));
        assert(!unhalted_region_begin(regions, "nap") && !usleep(100) && !unhalted_region_end(regions, "nap"));
        assert(!unhalted_read(own, values, 4) && values[0] > 0 && !unhalted_set_destroy(&own) && !own);
    }
    return unused;
}

static void the_names_include_papis_steal(void) {
    size_t count, found = 0;
    unhalted_event_info info;
    assert(!unhalted_event_count(&count));
    for (size_t index = 0; index < count && !unhalted_event_at(index, &info); index++)
        found += !strncmp(info.name, "stealtime:::", 12) && !strcmp(info.unit, "us") && strlen(info.description);
    assert(found == 1 + (size_t)sysconf(_SC_NPROCESSORS_ONLN));
}

static void check_long_long_buffers(void) {
    long long values[2] = {0, -1};
    unhalted_set *own;
    assert(!unhalted_set_create("task-clock,cs", &own) && !unhalted_set_require_all(own) && !unhalted_start(own));
    assert(!usleep(1000) && !unhalted_read(own, values, 2) && values[0] > 0 && values[1] >= 0);
    long long read_time = values[0];
    assert(!unhalted_stop(own, values, 2) && values[0] >= read_time && !unhalted_set_destroy(&own));
    assert(!unhalted_region_total(regions, "nap", 0, values, 1, NULL) && values[0] >= THREADS);
}

static void check_unsupported_event(void) {
    int64_t values[2];
    unhalted_set *own;
    assert(!unhalted_set_create("task-clock,uncore_absent/event=1/", &own) && !unhalted_start(own));
    assert(!unhalted_read(own, values, 2) && values[1] == UNHALTED_UNKNOWN && values[0] + values[1] < 0);
    assert(unhalted_set_require_all(own) == UNHALTED_NOT_COUNTED && strstr(unhalted_last_error(), "uncore_absent"));
    assert(unhalted_read(own, values, 2) == UNHALTED_NOT_COUNTED && values[0] > 0);
    assert(unhalted_stop(own, values, 2) == UNHALTED_NOT_COUNTED && !unhalted_set_destroy(&own));
}

int main(void) {
    int files = open_files();
    int64_t values[2];
    uint64_t calls;
    assert(!unhalted_set_create("task-clock,context-switches", &set) && !unhalted_regions_create("cs", &regions));
    assert(unhalted_read(set, values, 2) == UNHALTED_BAD_STATE && unhalted_stop(set, NULL, 0) == UNHALTED_BAD_STATE);
    assert(!unhalted_start(set) && !unhalted_read(set, values, 2));
    bad_arguments();
    after_a_fork();
    the_names_include_papis_steal();

    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        assert(!pthread_create(&threads[index], NULL, on_another_thread, NULL));
    for (int index = 0; index < THREADS; index++)
        assert(!pthread_join(threads[index], NULL));
    assert(!unhalted_region_total(regions, "nap", 0, values, 1, &calls));
    assert(calls == (uint64_t)THREADS * ROUNDS && values[0] >= (int64_t)calls / 2);
    check_long_long_buffers();
    check_unsupported_event();
    assert(!unhalted_set_destroy(&set) && !unhalted_regions_destroy(&regions) && open_files() == files);
    return 0;
}

// Threads with their own sets, and sets that count other tasks.

#include "common.h"
#include <pthread.h>
#include <sys/wait.h>

enum { THREAD_COUNT = 4, INCREMENT_COUNT = 10000 };

static long long fault_counts[THREAD_COUNT];
static int shared_counter;

static unsigned long get_thread_id(void) { return (unsigned long)pthread_self(); }

static void *count_own_faults(void *argument) {
    long long *result = argument;
    void *stored = NULL;
    assert(!PAPI_register_thread() && PAPI_thread_id() == get_thread_id());
    assert(!PAPI_set_thr_specific(PAPI_USR1_TLS, argument));
    int set = create_set(FAULTS);
    assert(!PAPI_start(set));
    cause_faults(500 * (int)(result - fault_counts + 1), 0);
    assert(!PAPI_stop(set, result));
    destroy_set(set);
    for (int index = 0; index < INCREMENT_COUNT; index++) {
        assert(!PAPI_lock(PAPI_USR2_LOCK));
        shared_counter++;
        assert(!PAPI_unlock(PAPI_USR2_LOCK));
    }
    assert(!PAPI_get_thr_specific(PAPI_USR1_TLS, &stored) && stored == argument);
    assert(!PAPI_unregister_thread());
    return NULL;
}

static void check_threads(void) {
    pthread_t threads[THREAD_COUNT];
    long long main_fault_count = 0;
    int set = create_set(FAULTS);
    assert(!PAPI_start(set));
    for (int index = 0; index < THREAD_COUNT; index++)
        assert(!pthread_create(&threads[index], NULL, count_own_faults, &fault_counts[index]));
    for (int index = 0; index < THREAD_COUNT; index++) {
        assert(!pthread_join(threads[index], NULL));
        CHECK_FAULTS(fault_counts[index], 500LL * (index + 1));
    }
    assert(!PAPI_stop(set, &main_fault_count));
    CHECK_FAULTS(main_fault_count, 0);
    PRINT(shared_counter);
    destroy_set(set);

    unsigned long ids[THREAD_COUNT];
    int id_count = THREAD_COUNT;
    PRINT(PAPI_list_threads(ids, &id_count));
    PRINT(id_count);
    PRINT(ids[0] == get_thread_id());
    PRINT(PAPI_set_thr_specific(99, NULL));
}

static void *start_and_exit(void *set) {
    *(int *)set = create_set(FAULTS);
    assert(!PAPI_start(*(int *)set));
    cause_faults(500, 0);
    return NULL;
}

// Score-P stops every thread's set from the main thread.
static void check_stop_from_another_thread(void) {
    pthread_t thread;
    int set = PAPI_NULL;
    long long fault_count = 0;
    assert(!pthread_create(&thread, NULL, start_and_exit, &set) && !pthread_join(thread, NULL));
    cause_faults(1000, 0);
    PRINT(PAPI_stop(set, &fault_count));
    CHECK_FAULTS(fault_count, 500);
    destroy_set(set);
}

static void cause_faults_in_child(int page_count) {
    pid_t child = fork();
    if (child == 0) {
        cause_faults(page_count, 0);
        _exit(0);
    }
    assert(waitpid(child, NULL, 0) == child);
}

// Once `*start_fd` is written, the child causes 1,000 faults, and then starts a child of its own if that is to cause
// any.
static pid_t fork_waiting_child(int *start_fd, int grandchild_fault_count) {
    int start_pipe[2];
    char byte = 0;
    assert(!pipe(start_pipe));
    pid_t child = fork();
    if (child == 0) {
        assert(read(start_pipe[0], &byte, 1) == 1);
        cause_faults(1000, 0);
        if (grandchild_fault_count > 0)
            cause_faults_in_child(grandchild_fault_count);
        _exit(0);
    }
    *start_fd = start_pipe[1];
    return child;
}

static void run_waiting_child(pid_t child, int start_fd) {
    assert(write(start_fd, "", 1) == 1 && waitpid(child, NULL, 0) == child);
}

static void check_attach(void) {
    long long fault_count = 0;
    int start_fd = -1;
    pid_t child = fork_waiting_child(&start_fd, 2000);
    int set = create_set(NULL);
    PRINT(PAPI_attach(set, (unsigned long)child));
    PRINT(PAPI_attach(set, (unsigned long)child));
    PRINT(get_state(set));
    PAPI_option_t option = {.attach = {.eventset = set}};
    PRINT(PAPI_get_opt(PAPI_ATTACH, &option));
    PRINT(option.attach.tid == (unsigned long)child);
    assert(!PAPI_add_named_event(set, FAULTS) && !PAPI_start(set));
    cause_faults(4000, 0);
    run_waiting_child(child, start_fd);
    PRINT(PAPI_stop(set, &fault_count));
    CHECK_FAULTS(fault_count, 1000);
    PRINT(PAPI_detach(set));
    PRINT(get_state(set));
    destroy_set(set);

    set = create_set(NULL);
    PRINT(PAPI_attach(set, (unsigned long)child));
    PRINT(PAPI_attach(set, 0));
    destroy_set(set);
}

static int create_inherited_set(void) {
    int set = create_set(NULL);
    PAPI_option_t option = {.inherit = {.eventset = set, .inherit = PAPI_INHERIT_ALL}};
    PRINT(PAPI_set_opt(PAPI_INHERIT, &option));
    assert(!PAPI_add_named_event(set, FAULTS));
    return set;
}

static void check_inherit(void) {
    long long fault_count = 0;
    int set = create_inherited_set();
    assert(!PAPI_start(set));
    cause_faults(500, 0);
    cause_faults_in_child(1000);
    assert(!PAPI_stop(set, &fault_count));
    CHECK_FAULTS(fault_count, 1500);
    destroy_set(set);

    // As with a thread pool, a task from before the start is counted too. This takes a new set, because the real PAPI
    // does not always reset the counts of tasks that have exited.
    set = create_inherited_set();
    int start_fd = -1;
    pid_t child = fork_waiting_child(&start_fd, 0);
    assert(!PAPI_start(set));
    run_waiting_child(child, start_fd);
    assert(!PAPI_stop(set, &fault_count));
    CHECK_FAULTS(fault_count, 1000);
    destroy_set(set);
}

int main(void) {
    init_library();
    PRINT(PAPI_thread_init(get_thread_id));
    PRINT(PAPI_is_initialized());
    check_threads();
    check_stop_from_another_thread();
    check_attach();
    check_inherit();
    return 0;
}

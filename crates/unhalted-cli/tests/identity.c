// Loads whose processes and run times are known. Usage: identity MODE

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { THREAD_COUNT = 40 };

static long get_thread_time_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void spin_for(long milliseconds) {
    for (long end = get_thread_time_us() + 1000 * milliseconds; get_thread_time_us() < end;)
        for (volatile int iteration = 0; iteration < 20000; iteration++)
            ;
}

static void *run_named_thread(void *index) {
    char name[16] = "http-exec-00";
    name[10] = (char)('0' + *(int *)index / 10);
    name[11] = (char)('0' + *(int *)index % 10);
    prctl(PR_SET_NAME, name);
    spin_for(10);
    usleep(700000);
    return NULL;
}

// The test links this program as both `alpha` and `beta`.
static void *spin_and_exec(void *unused) {
    spin_for(400);
    execl("./beta", "beta", "spin", NULL);
    return unused;
}

// Runs two children with one pid and one name, for 200 ms each. Needs root.
static int reuse_pid(void) {
    pid_t pid = fork();
    for (int round = 0; round < 2; round++) {
        if (pid == 0) {
            prctl(PR_SET_NAME, "same-pid");
            spin_for(200);
            _exit(0);
        }
        if (waitpid(pid, NULL, 0) != pid)
            return 1;
        struct clone_args arguments = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
        if (round == 0)
            pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    }
    return 0;
}

// Runs children that the kernel reaps, for 500 ms in all.
static void run_unwaited_children(int child_count, struct sigaction action) {
    sigaction(SIGCHLD, &action, NULL);
    usleep(100000);
    for (int index = 0; index < child_count; index++) {
        if (fork() == 0) {
            spin_for(500 / child_count);
            _exit(0);
        }
        wait(NULL);
    }
}

// Two processes on one CPU yield to each other until each has run for 400 ms, mostly inside context switches.
static void yield_to_sibling(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    fork();
    while (get_thread_time_us() < 400000)
        for (int iteration = 0; iteration < 100; iteration++)
            sched_yield();
    wait(NULL);
    usleep(200000);
}

int main(int argument_count, char **arguments) {
    const char *mode = argument_count > 1 ? arguments[1] : "";
    pthread_t threads[THREAD_COUNT];
    int indices[THREAD_COUNT];
    if (!strcmp(mode, "threads")) {
        for (int index = 0; index < THREAD_COUNT; index++) {
            indices[index] = index;
            pthread_create(&threads[index], NULL, run_named_thread, &indices[index]);
        }
        for (int index = 0; index < THREAD_COUNT; index++)
            pthread_join(threads[index], NULL);
    } else if (!strcmp(mode, "exec")) {
        spin_and_exec(NULL);
    } else if (!strcmp(mode, "thread-exec")) {
        pthread_create(threads, NULL, spin_and_exec, NULL);
        pause();
    } else if (!strcmp(mode, "rename")) {
        spin_for(400);
        prctl(PR_SET_NAME, "beta");
        spin_for(400);
    } else if (!strcmp(mode, "yield")) {
        yield_to_sibling();
    } else if (!strcmp(mode, "reuse")) {
        return reuse_pid();
    } else if (!strcmp(mode, "ignore-one") || !strcmp(mode, "ignore-many")) {
        run_unwaited_children(strcmp(mode, "ignore-one") ? 100 : 1, (struct sigaction){.sa_handler = SIG_IGN});
    } else if (!strcmp(mode, "no-wait")) {
        run_unwaited_children(1, (struct sigaction){.sa_flags = SA_NOCLDWAIT});
    } else {
        spin_for(400);
    }
    return 0;
}

// The loads of the scenarios. Times are in milliseconds, and may have a fraction. Usage: load MODE ARGUMENT...
//
//   spin THREADS                 uses all the CPU time that it gets
//   work TIME                    uses TIME of CPU time, and exits
//   burst THREADS LENGTH PERIOD  spins for LENGTH of elapsed time in every PERIOD
//   pool THREADS                 waits for work that never arrives, with a timeout of 1 s
//   request PORT GAP TEXT        sends TEXT to a loopback port, and sleeps for a mean of GAP after each response
//   lock TIME                    takes a shared mutex every millisecond, and exits after TIME
//   hold LENGTH PERIOD           sleeps with that mutex for LENGTH in every PERIOD
//   fsync DIRECTORY MIB PERIOD   wakes every millisecond, and syncs MIB of dirty data in each of four PERIODs
//
// A load closes its standard output when it is prepared, and starts at the end of its standard input. Its first period
// begins 400 ms after that.

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_PERIOD_DELAY_MS = 400, FSYNC_COUNT = 4, MIB = 1 << 20 };

struct schedule {
    double start_ms;
    double length_ms;
    double period_ms;
};

static void check_success(int is_successful, const char *operation) {
    if (!is_successful)
        err(1, "%s", operation);
}

static double parse_number(const char *text) { return strtod(text, NULL); }

static double read_clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void sleep_until(double deadline_ms) {
    long long deadline_ns = (long long)(deadline_ms * 1e6);
    struct timespec deadline = {.tv_sec = deadline_ns / 1000000000, .tv_nsec = deadline_ns % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
}

static void sleep_for(double duration_ms) { sleep_until(read_clock_ms(CLOCK_MONOTONIC) + duration_ms); }

static void spin_until(clockid_t clock, double deadline_ms) {
    // Reading the clock can be a system call, so most of the time is spent in the inner loop.
    while (read_clock_ms(clock) < deadline_ms)
        for (volatile int iteration = 0; iteration < 10000; iteration++) {
        }
}

// Returns the start time of the first period.
static double wait_for_start(void) {
    check_success(freopen("/dev/null", "w", stdout) != NULL, "freopen");
    while (getchar() != EOF) {
    }
    return read_clock_ms(CLOCK_MONOTONIC) + FIRST_PERIOD_DELAY_MS;
}

// The calling thread is one of the `thread_count` threads.
static void run_threads(int thread_count, void *(*function)(void *), void *argument) {
    for (int index = 1; index < thread_count; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, function, argument) != 0)
            errx(1, "cannot create thread %d of %d", index + 1, thread_count);
    }
    function(argument);
}

static void *run_bursts(void *argument) {
    const struct schedule *schedule = argument;
    for (int index = 0;; index++) {
        double start_ms = schedule->start_ms + index * schedule->period_ms;
        sleep_until(start_ms);
        spin_until(CLOCK_MONOTONIC, start_ms + schedule->length_ms);
    }
}

static void *run_idle_worker(void *argument) {
    (void)argument;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        pthread_cond_timedwait(&has_work, &mutex, &deadline);
    }
}

static void send_requests(int port, double mean_gap_ms, const char *text) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    check_success(connect(connection, (struct sockaddr *)&address, sizeof address) == 0, "connect");
    wait_for_start();
    static char response[MIB];
    for (;;) {
        check_success(send(connection, text, strlen(text), 0) > 0, "send");
        check_success(recv(connection, response, sizeof response, 0) > 0, "recv");
        // The gaps vary, so that the requests cannot synchronize with the kernel's tick.
        sleep_for(mean_gap_ms * (0.5 + drand48()));
        // Discards the rest of a response that arrived in several segments.
        recv(connection, response, sizeof response, MSG_DONTWAIT);
    }
}

// The mutex is in a file of the working directory. The first process to map it initializes it.
static pthread_mutex_t *map_shared_mutex(void) {
    int is_first = access("mutex", F_OK) != 0;
    umask(0); // The other process may belong to another user.
    int file = open("mutex", O_RDWR | O_CREAT, 0666);
    check_success(file >= 0 && ftruncate(file, sizeof(pthread_mutex_t)) == 0, "create the file of the mutex");
    pthread_mutex_t *mutex = mmap(NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    check_success(mutex != MAP_FAILED, "mmap");
    if (is_first) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutex_init(mutex, &attributes);
    }
    return mutex;
}

static void lock_every_millisecond(double duration_ms) {
    pthread_mutex_t *mutex = map_shared_mutex();
    wait_for_start();
    double end_ms = read_clock_ms(CLOCK_MONOTONIC) + duration_ms;
    while (read_clock_ms(CLOCK_MONOTONIC) < end_ms) {
        pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
        sleep_for(1);
    }
}

static void hold_periodically(double length_ms, double period_ms) {
    pthread_mutex_t *mutex = map_shared_mutex();
    double start_ms = wait_for_start();
    for (int index = 0;; index++) {
        sleep_until(start_ms + index * period_ms);
        pthread_mutex_lock(mutex);
        sleep_for(length_ms);
        pthread_mutex_unlock(mutex);
    }
}

// The file is unlinked, so that it disappears however the process ends.
static int create_dirty_file(int size_mib) {
    static char block[MIB] = {1};
    char name[] = "dirty-XXXXXX";
    int file = mkstemp(name);
    check_success(file >= 0 && unlink(name) == 0, "create a temporary file");
    for (int index = 0; index < size_mib; index++)
        check_success(write(file, block, sizeof block) == sizeof block, "write");
    return file;
}

static void sync_periodically(const char *directory, int size_mib, double period_ms) {
    // Writing takes CPU time, so it precedes the recording.
    check_success(chdir(directory) == 0, directory);
    int files[FSYNC_COUNT];
    for (int index = 0; index < FSYNC_COUNT; index++)
        files[index] = create_dirty_file(size_mib);
    double start_ms = wait_for_start();
    for (int index = 0;; sleep_for(1))
        if (index < FSYNC_COUNT && read_clock_ms(CLOCK_MONOTONIC) >= start_ms + index * period_ms)
            check_success(fsync(files[index++]) == 0, "fsync");
}

static int is_mode(int argument_count, char **arguments, const char *mode, int parameter_count) {
    return argument_count == parameter_count + 2 && strcmp(arguments[1], mode) == 0;
}

int main(int argument_count, char **arguments) {
    static struct schedule schedule;
    if (is_mode(argument_count, arguments, "spin", 1)) {
        wait_for_start();
        // Threads that spun from their creation would slow down the creation of the others.
        schedule = (struct schedule){read_clock_ms(CLOCK_MONOTONIC) + 100, 1e9, 1e9};
        run_threads((int)parse_number(arguments[2]), run_bursts, &schedule);
    } else if (is_mode(argument_count, arguments, "work", 1)) {
        wait_for_start();
        spin_until(CLOCK_THREAD_CPUTIME_ID, parse_number(arguments[2]));
    } else if (is_mode(argument_count, arguments, "burst", 3)) {
        schedule = (struct schedule){wait_for_start(), parse_number(arguments[3]), parse_number(arguments[4])};
        run_threads((int)parse_number(arguments[2]), run_bursts, &schedule);
    } else if (is_mode(argument_count, arguments, "pool", 1)) {
        wait_for_start();
        run_threads((int)parse_number(arguments[2]), run_idle_worker, NULL);
    } else if (is_mode(argument_count, arguments, "request", 3)) {
        send_requests((int)parse_number(arguments[2]), parse_number(arguments[3]), arguments[4]);
    } else if (is_mode(argument_count, arguments, "lock", 1)) {
        lock_every_millisecond(parse_number(arguments[2]));
    } else if (is_mode(argument_count, arguments, "hold", 2)) {
        hold_periodically(parse_number(arguments[2]), parse_number(arguments[3]));
    } else if (is_mode(argument_count, arguments, "fsync", 3)) {
        sync_periodically(arguments[2], (int)parse_number(arguments[3]), parse_number(arguments[4]));
    } else {
        errx(2, "unknown mode or wrong number of arguments; see the top of load.c");
    }
    return 0;
}

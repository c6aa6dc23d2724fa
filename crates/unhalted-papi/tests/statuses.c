// The status of each call, in each state of the library and of an event set.

#include "common.h"

enum { UNKNOWN_SET = 4000, UNKNOWN_NATIVE = PAPI_NATIVE_MASK | 0xfffff, UNKNOWN_COMPONENT = 99 };

static long long values[4];
static int codes[4];
static int number;

static void check_before_init(void) {
    int set = PAPI_NULL;
    PRINT(PAPI_is_initialized());
    PRINT(PAPI_event_name_to_code("PAPI_TOT_INS", &number));
    PRINT(PAPI_thread_init(NULL));
    PRINT(PAPI_register_thread());
    PRINT(PAPI_start(set));
    PRINT(PAPI_library_init(1));
}

static void check_init(void) {
    PRINT(PAPI_library_init(PAPI_VER_CURRENT));
    PRINT(PAPI_library_init(PAPI_VER_CURRENT));
    PRINT(PAPI_is_initialized());
    PRINT(PAPI_multiplex_init());
    PRINT(PAPI_thread_id());
    PRINT(PAPI_get_opt(PAPI_LIB_VERSION, NULL));
    PRINT(PAPI_get_opt(PAPI_DEFDOM, NULL));
    PRINT(PAPI_get_opt(PAPI_DEFGRN, NULL));
    PRINT(PAPI_get_opt(PAPI_MAX_CPUS, NULL));
    PRINT(PAPI_get_opt(PAPI_DOMAIN, NULL));
    PRINT(PAPI_get_opt(9999, NULL));
    PRINT(PAPI_set_opt(PAPI_DOMAIN, NULL));
    PRINT(PAPI_set_debug(PAPI_QUIET));
    PRINT(PAPI_set_debug(99));
    PRINT(PAPI_set_domain(0));
    PRINT(PAPI_set_domain(0x100));
    PRINT(PAPI_set_cmp_domain(PAPI_DOM_USER, UNKNOWN_COMPONENT));
    PRINT(PAPI_set_granularity(PAPI_GRN_THR));
    PRINT(PAPI_set_granularity(0));
    PRINT(PAPI_set_granularity(PAPI_GRN_PROCG));
    PRINT(PAPI_disable_component(0));
    PRINT(PAPI_lock(PAPI_USR1_LOCK));
    PRINT(PAPI_unlock(PAPI_USR1_LOCK));
    PRINT(PAPI_unlock(-1));
    for (int status = 1; status >= -PAPI_NUM_ERRORS + 2; status--)
        printf("status %d has a message: %d\n", status, PAPI_strerror(status) != NULL);
    PRINT(PAPI_strerror(-1000) == NULL);
}

static void check_calls(int set) {
    PRINT(PAPI_num_events(set));
    PRINT(PAPI_get_multiplex(set));
    PRINT(PAPI_get_eventset_component(set));
    PRINT(PAPI_state(set, &number));
    PRINT(PAPI_state(set, NULL));
    PRINT(PAPI_read(set, values));
    PRINT(PAPI_read(set, NULL));
    PRINT(PAPI_accum(set, values));
    PRINT(PAPI_accum(set, NULL));
    PRINT(PAPI_reset(set));
    PRINT(PAPI_detach(set));
    PRINT(PAPI_add_event(set, UNKNOWN_NATIVE));
    PRINT(PAPI_add_named_event(set, "NO_SUCH_EVENT"));
    PRINT(PAPI_add_events(set, NULL, 1));
    PRINT(PAPI_add_events(set, codes, 0));
    PRINT(PAPI_remove_named_event(set, "NO_SUCH_EVENT"));
    PRINT(PAPI_remove_events(set, NULL, 1));
    PRINT(PAPI_assign_eventset_component(set, UNKNOWN_COMPONENT));
    PRINT(PAPI_stop(set, values));
}

static void check_each_state(void) {
    int set = 0;
    PRINT(PAPI_create_eventset(NULL));
    PRINT(PAPI_create_eventset(&set));
    PRINT(PAPI_destroy_eventset(NULL));
    puts("unknown handles");
    check_calls(PAPI_NULL);
    check_calls(UNKNOWN_SET);

    puts("an empty set");
    set = PAPI_NULL;
    PRINT(PAPI_create_eventset(&set));
    PRINT(set);
    PRINT(get_state(set));
    PRINT(PAPI_start(set));
    PRINT(PAPI_set_multiplex(set));
    PRINT(PAPI_attach(set, getppid()));
    check_calls(set);

    puts("a stopped set");
    PRINT(PAPI_add_named_event(set, TASK_CLOCK));
    check_calls(set);
    PRINT(PAPI_remove_event(set, get_code(SWITCHES)));
    PRINT(PAPI_destroy_eventset(&set));

    puts("a running set");
    PRINT(PAPI_start(set));
    PRINT(get_state(set));
    PRINT(PAPI_start(set));
    PRINT(PAPI_add_named_event(set, FAULTS));
    PRINT(PAPI_remove_named_event(set, TASK_CLOCK));
    PRINT(PAPI_set_multiplex(set));
    PRINT(PAPI_attach(set, getppid()));
    PRINT(PAPI_cleanup_eventset(set));
    PRINT(PAPI_destroy_eventset(&set));
    int second = create_set(FAULTS);
    PRINT(PAPI_start(second));
    check_calls(set);
    PRINT(PAPI_start(second));
    PRINT(PAPI_stop(second, NULL));
    destroy_set(second);

    puts("a destroyed set");
    int stale = set;
    PRINT(PAPI_cleanup_eventset(set));
    PRINT(PAPI_get_eventset_component(set));
    PRINT(PAPI_destroy_eventset(&set));
    PRINT(set);
    PRINT(PAPI_destroy_eventset(&set));
    PRINT(PAPI_destroy_eventset(&stale));
    check_calls(stale);
}

static void check_event_lists(void) {
    int set = create_set(NULL);
    int added[] = {get_code(TASK_CLOCK), get_code(FAULTS), UNKNOWN_NATIVE, get_code(SWITCHES)};
    PRINT(PAPI_add_events(set, added, 4));
    PRINT(PAPI_add_events(set, &added[2], 2));
    PRINT(PAPI_add_events(set, &added[3], 1));
    PRINT(PAPI_add_event(set, added[0]));
    PRINT(PAPI_add_event(set, 7));
    PRINT(PAPI_add_event(set, PAPI_L3_ICW));
    number = 0;
    PRINT(PAPI_list_events(set, NULL, &number));
    PRINT(number);
    number = 2;
    PRINT(PAPI_list_events(set, codes, &number));
    PRINT(number);
    PRINT(PAPI_remove_event(set, added[1]));
    number = 4;
    PRINT(PAPI_list_events(set, codes, &number));
    PRINT(number);
    PRINT(codes[0] == added[0] && codes[1] == added[3]);
    PRINT(PAPI_remove_events(set, added, 2));
    PRINT(PAPI_remove_named_event(set, SWITCHES));
    PRINT(PAPI_num_events(set));
    PRINT(PAPI_destroy_eventset(&set));
}

int main(void) {
    check_before_init();
    check_init();
    check_each_state();
    check_event_lists();
    int set = create_set(TASK_CLOCK);
    PRINT(PAPI_start(set));
    PAPI_shutdown();
    PRINT(PAPI_is_initialized());
    init_library();
    PRINT(PAPI_read(set, values));
    PRINT(PAPI_start(create_set(TASK_CLOCK)));
    return 0;
}

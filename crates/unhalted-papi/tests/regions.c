// The high-level interface. The test reads the JSON file that this program leaves.

#include "common.h"
#include <pthread.h>

static void *run_worker(void *unused) {
    assert(!PAPI_hl_region_begin("worker"));
    cause_faults(2000, 0);
    assert(!PAPI_hl_region_end("worker"));
    return unused;
}

int main(void) {
    PRINT(PAPI_hl_stop());
    PRINT(PAPI_hl_region_end("outer"));
    PRINT(PAPI_hl_read("outer"));
    PRINT(PAPI_hl_region_begin("outer"));
    PRINT(PAPI_is_initialized());
    cause_faults(500, 0);
    PRINT(PAPI_hl_read("outer"));
    for (int index = 0; index < 3; index++) {
        assert(!PAPI_hl_region_begin("inner"));
        cause_faults(1000, 0);
        assert(!PAPI_hl_region_end("inner"));
    }
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, run_worker, NULL) && !pthread_join(thread, NULL));
    PRINT(PAPI_hl_region_end("outer"));

    PRINT(PAPI_hl_stop());
    PRINT(PAPI_hl_stop());
    PRINT(PAPI_hl_region_begin("after_stop"));
    cause_faults(250, 0);
    PRINT(PAPI_hl_region_end("after_stop"));
    return 0;
}

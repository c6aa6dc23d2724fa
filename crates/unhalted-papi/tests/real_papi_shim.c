// Linked into the programs that use the real PAPI, so that it counts software events on any machine, with or without
// a PMU. Only its start-up and its configuration calls reach this code.

#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <papi.h>
#include <perfmon/pfmlib.h>
#include <stdarg.h>
#include <sys/syscall.h>

// PAPI counts nothing unless libpfm knows exactly one core PMU, so the kernel's own events are presented as that PMU.
pfm_err_t pfm_get_pmu_info(pfm_pmu_t pmu, pfm_pmu_info_t *output) {
    pfm_err_t (*real)(pfm_pmu_t, pfm_pmu_info_t *) = dlsym(RTLD_NEXT, "pfm_get_pmu_info");
    pfm_err_t status = real(pmu, output);
    if (status == PFM_SUCCESS && pmu == PFM_PMU_PERF_EVENT)
        output->type = PFM_PMU_TYPE_CORE;
    else if (status == PFM_SUCCESS && output->type == PFM_PMU_TYPE_CORE)
        output->type = PFM_PMU_TYPE_UNKNOWN;
    return status;
}

// PAPI checks the permission for an option by opening `instructions`. Without a PMU, a software event stands in.
long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    va_list list;
    va_start(list, number);
    struct perf_event_attr *first = va_arg(list, struct perf_event_attr *);
    long rest[5];
    for (int index = 0; index < 5; index++)
        rest[index] = va_arg(list, long);
    va_end(list);
    long result = real(number, first, rest[0], rest[1], rest[2], rest[3], rest[4]);
    if (number == SYS_perf_event_open && result < 0 && errno == ENOENT && first->type == PERF_TYPE_HARDWARE) {
        struct perf_event_attr substitute = *first;
        substitute.type = PERF_TYPE_SOFTWARE;
        substitute.config = PERF_COUNT_SW_DUMMY;
        result = real(number, &substitute, rest[0], rest[1], rest[2], rest[3]);
    }
    return result;
}

// Components that have no events replace the status of a failed name lookup with their own, so they are disabled.
int PAPI_library_init(int version) {
    int (*real)(int) = dlsym(RTLD_NEXT, "PAPI_library_init");
    int status = real(version);
    for (int index = 1; status == version && index < PAPI_num_components(); index++)
        ((PAPI_component_info_t *)PAPI_get_component_info(index))->disabled = 1;
    return status;
}

// Prints libpfm's raw code for each argument in hexadecimal, or `-` if it has no such event. LIBPFM_FORCE_PMU selects
// the processor.
#include <inttypes.h>
#include <perfmon/pfmlib.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (pfm_initialize() != PFM_SUCCESS) {
        return 1;
    }
    for (int i = 1; i < argc; i++) {
        uint64_t codes[8] = {0};
        pfm_pmu_encode_arg_t encoding = {.codes = codes, .count = 8, .size = sizeof encoding};
        if (pfm_get_os_event_encoding(argv[i], PFM_PLM3, PFM_OS_NONE, &encoding) == PFM_SUCCESS) {
            printf("%" PRIx64 "\n", codes[0]);
        } else {
            puts("-");
        }
    }
    return 0;
}

// Event codes and names, enumeration, and the descriptions of the machine and the process.

#include "common.h"

static PAPI_event_info_t info;
static char name[PAPI_MAX_STR_LEN];

static void check_presets(void) {
    int code = PAPI_PRESET_MASK;
    PRINT(PAPI_enum_event(&code, PAPI_ENUM_FIRST));
    do {
        assert(!PAPI_event_code_to_name(code, name) && get_code(name) == code);
        assert(!PAPI_get_event_info(code, &info) && !strcmp(info.symbol, name) && strlen(info.long_descr) > 0);
        assert((info.count > 0) == (PAPI_query_event(code) == PAPI_OK));
        printf("%#x %s of component %d\n", info.event_code, name, PAPI_get_event_component(code));
    } while (PAPI_enum_event(&code, PAPI_ENUM_EVENTS) == PAPI_OK);
    PRINT(PAPI_enum_event(&code, PAPI_ENUM_EVENTS));

    code = PAPI_PRESET_MASK;
    while (PAPI_enum_event(&code, PAPI_PRESET_ENUM_AVAIL) == PAPI_OK)
        assert(PAPI_query_event(code) == PAPI_OK);
    const int samples[] = {PAPI_L2_ICM,  PAPI_TLB_DM, PAPI_BR_MSP, PAPI_CSR_FAL,
                           PAPI_FPU_IDL, PAPI_DP_OPS, PAPI_TOT_CYC};
    for (size_t index = 0; index < sizeof(samples) / sizeof(*samples); index++)
        PRINT(PAPI_get_event_info(samples[index], &info) ? -1 : (int)info.event_type);
    PRINT(PAPI_query_event(PAPI_L3_ICW));
    PRINT(PAPI_query_named_event("PAPI_L3_ICW"));
}

static void check_native_events(void) {
    int code = PAPI_NATIVE_MASK, task_clock_count = 0;
    PRINT(PAPI_enum_cmp_event(&code, PAPI_ENUM_FIRST, 0));
    do {
        assert(IS_NATIVE(code) && PAPI_get_event_component(code) == 0);
        assert(!PAPI_get_event_info(code, &info) && info.event_code == (unsigned)code);
        task_clock_count += strstr(info.symbol, "TASK-CLOCK") != NULL;
    } while (PAPI_enum_cmp_event(&code, PAPI_ENUM_EVENTS, 0) == PAPI_OK);
    PRINT(task_clock_count);

    code = get_code(FAULTS);
    PRINT(IS_NATIVE(code) && get_code(FAULTS) == code);
    PRINT(PAPI_event_code_to_name(code, name));
    PRINT(strstr(name, "PAGE-FAULTS") != NULL);
    PRINT(PAPI_query_event(code));
    PRINT(PAPI_query_named_event(FAULTS));
    PRINT(PAPI_get_event_info(code, &info));
    printf("component %d, data type %d\n", info.component_index, info.data_type);
    PRINT(strlen(info.long_descr) > 0);
}

static void check_bad_events(void) {
    const int codes[] = {0, PAPI_PRESET_MASK | 120, PAPI_PRESET_MASK | 5000, PAPI_NATIVE_MASK | 0xfffff};
    for (int index = 0; index < 4; index++) {
        PRINT(PAPI_event_code_to_name(codes[index], name));
        PRINT(PAPI_get_event_info(codes[index], &info));
        PRINT(PAPI_query_event(codes[index]));
    }
    int code = 0;
    PRINT(PAPI_enum_event(&code, PAPI_ENUM_EVENTS));
    PRINT(PAPI_enum_cmp_event(&code, PAPI_ENUM_FIRST, 99));
    PRINT(PAPI_event_name_to_code("NO_SUCH_EVENT", &code));
    PRINT(PAPI_event_name_to_code("PAPI_NO_SUCH", &code));
    PRINT(PAPI_event_name_to_code("", &code));
    PRINT(PAPI_event_name_to_code(NULL, &code));
    PRINT(PAPI_event_name_to_code(FAULTS, NULL));
    PRINT(PAPI_event_code_to_name(PAPI_TOT_INS, NULL));
    PRINT(PAPI_get_event_info(PAPI_TOT_INS, NULL));
    PRINT(PAPI_query_named_event("NO_SUCH_EVENT"));
}

static void check_descriptions(void) {
    const PAPI_component_info_t *component = PAPI_get_component_info(0);
    printf("%s %s: index %d, disabled %d\n", component->name, component->short_name, component->CmpIdx,
           component->disabled);
    PRINT(component->default_domain);
    PRINT(component->attach && component->cpu && component->inherit && component->kernel_multiplex);
    PRINT(component->num_native_events > 0 && component->num_mpx_cntrs > 0);
    PRINT(PAPI_get_component_index("perf_event"));
    PRINT(PAPI_get_component_index("no_such_component"));
    PRINT(PAPI_get_component_info(PAPI_num_components()) == NULL);

    const PAPI_hw_info_t *hardware = PAPI_get_hardware_info();
    PRINT(hardware->totalcpus);
#ifdef __x86_64__
    PRINT(hardware->vendor);
    PRINT(hardware->cpuid_family);
    PRINT(hardware->cpuid_model);
    PRINT(hardware->cpuid_stepping);
    PRINT(hardware->cpu_max_mhz > 0 && hardware->mem_hierarchy.levels > 0);
    printf("%s, %s\n", hardware->vendor_string, hardware->model_string);
#endif

    const PAPI_exe_info_t *executable = PAPI_get_executable_info();
    char *code_address = (char *)check_descriptions;
    PRINT(!strcmp(strrchr(executable->fullname, '/') + 1, executable->address_info.name));
    PRINT(code_address >= (char *)executable->address_info.text_start);
    PRINT(code_address < (char *)executable->address_info.text_end);

    PAPI_dmem_info_t memory;
    PRINT(PAPI_get_dmem_info(&memory));
    PRINT(memory.pagesize);
    PRINT(memory.resident > 0 && memory.resident <= memory.size && memory.stack > 0);
    PRINT(PAPI_get_dmem_info(NULL));
}

int main(void) {
    init_library();
    check_presets();
    check_native_events();
    check_bad_events();
    check_descriptions();
    return 0;
}

/* PAPI's C interface, implemented by unhalted. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Names, values and layouts are those of PAPI 7.0. Build with `pkg-config --cflags --libs unhalted-papi`. The page
 * papi.md of unhalted's manual lists the differences from PAPI.
 */

#ifndef UNHALTED_PAPI_H
#define UNHALTED_PAPI_H

/* Programs rely on getting these through this header. */
#include <limits.h>
#include <signal.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define long_long long long
#define u_long_long unsigned long long

/* Versions have one byte for each part. */
#define PAPI_VERSION_NUMBER(major, minor, revision, increment) \
    ((major) << 24 | (minor) << 16 | (revision) << 8 | (increment))
#define PAPI_VERSION_MAJOR(version) (0xff & (version) >> 24)
#define PAPI_VERSION_MINOR(version) (0xff & (version) >> 16)
#define PAPI_VERSION_REVISION(version) (0xff & (version) >> 8)
#define PAPI_VERSION_INCREMENT(version) (0xff & (version))
#define PAPI_VERSION PAPI_VERSION_NUMBER(7, 0, 0, 0)
#define PAPI_VER_CURRENT (PAPI_VERSION & 0xffff0000)

/* Statuses. PAPI_strerror() describes each, and PAPI_perror() prints the cause of the thread's last failure. */
#define PAPI_OK 0
#define PAPI_EINVAL (-1)
#define PAPI_ENOMEM (-2)
#define PAPI_ESYS (-3)
#define PAPI_ECMP (-4)
#define PAPI_ESBSTR (-4)
#define PAPI_ECLOST (-5)
#define PAPI_EBUG (-6)
#define PAPI_ENOEVNT (-7)
#define PAPI_ECNFLCT (-8)
#define PAPI_ENOTRUN (-9)
#define PAPI_EISRUN (-10)
#define PAPI_ENOEVST (-11)
#define PAPI_ENOTPRESET (-12)
#define PAPI_ENOCNTR (-13)
#define PAPI_EMISC (-14)
#define PAPI_EPERM (-15)
#define PAPI_ENOINIT (-16)
#define PAPI_ENOCMP (-17)
#define PAPI_ENOSUPP (-18)
#define PAPI_ENOIMPL (-19)
#define PAPI_EBUF (-20)
#define PAPI_EINVAL_DOM (-21)
#define PAPI_EATTR (-22)
#define PAPI_ECOUNT (-23)
#define PAPI_ECOMBO (-24)
#define PAPI_ECMP_DISABLED (-25)
#define PAPI_EDELAY_INIT (-26)
#define PAPI_EMULPASS (-27)
#define PAPI_NUM_ERRORS 28

/* The sizes of arrays. */
#define PAPI_MIN_STR_LEN 64
#define PAPI_MAX_STR_LEN 128
#define PAPI_2MAX_STR_LEN 256
#define PAPI_HUGE_STR_LEN 1024
#define PAPI_PMU_MAX 80
#define PAPI_MAX_INFO_TERMS 12
#define PAPI_MH_MAX_LEVELS 6
#define PAPI_MAX_MEM_HIERARCHY_LEVELS 4
#define PAPI_INIT_SLOTS 64

typedef void *vptr_t;

/* ---- The library ---- */

/* The bits that PAPI_is_initialized() returns. */
#define PAPI_NOT_INITED 0
#define PAPI_LOW_LEVEL_INITED 1
#define PAPI_HIGH_LEVEL_INITED 2
#define PAPI_THREAD_LEVEL_INITED 4

/* On an error: do nothing, print it, or print it and exit. */
#define PAPI_QUIET 0
#define PAPI_VERB_ECONT 1
#define PAPI_VERB_ESTOP 2

/* Returns PAPI_VER_CURRENT on success. */
int PAPI_library_init(int version);
int PAPI_is_initialized(void);
void PAPI_shutdown(void);
int PAPI_set_debug(int level);
char *PAPI_strerror(int status);
void PAPI_perror(const char *prefix);
#define PAPI_descr_error(status) PAPI_strerror(status)

/* ---- Events ---- */

/* The top two bits of a code give its kind, and the rest is an index. */
#define PAPI_PRESET_MASK ((int)0x80000000)
#define PAPI_NATIVE_MASK ((int)0x40000000)
#define PAPI_UE_MASK ((int)0xc0000000)
#define PAPI_PRESET_AND_MASK 0x7fffffff
#define PAPI_NATIVE_AND_MASK 0xbfffffff
#define PAPI_UE_AND_MASK 0x3fffffff
#define IS_PRESET(code) (((code) & PAPI_UE_MASK) == PAPI_PRESET_MASK)
#define IS_NATIVE(code) (((code) & PAPI_UE_MASK) == PAPI_NATIVE_MASK)
#define IS_USER_DEFINED(code) (((code) & PAPI_UE_MASK) == PAPI_UE_MASK)
#define PAPI_MAX_PRESET_EVENTS 128
#define PAPI_MAX_USER_EVENTS 50

/* The presets. `unhalted list 'PAPI*'` describes them, and shows which this processor has. */
enum {
    PAPI_L1_DCM_idx, PAPI_L1_ICM_idx, PAPI_L2_DCM_idx, PAPI_L2_ICM_idx, PAPI_L3_DCM_idx, PAPI_L3_ICM_idx,
    PAPI_L1_TCM_idx, PAPI_L2_TCM_idx, PAPI_L3_TCM_idx, PAPI_CA_SNP_idx, PAPI_CA_SHR_idx, PAPI_CA_CLN_idx,
    PAPI_CA_INV_idx, PAPI_CA_ITV_idx, PAPI_L3_LDM_idx, PAPI_L3_STM_idx, PAPI_BRU_IDL_idx, PAPI_FXU_IDL_idx,
    PAPI_FPU_IDL_idx, PAPI_LSU_IDL_idx, PAPI_TLB_DM_idx, PAPI_TLB_IM_idx, PAPI_TLB_TL_idx, PAPI_L1_LDM_idx,
    PAPI_L1_STM_idx, PAPI_L2_LDM_idx, PAPI_L2_STM_idx, PAPI_BTAC_M_idx, PAPI_PRF_DM_idx, PAPI_L3_DCH_idx,
    PAPI_TLB_SD_idx, PAPI_CSR_FAL_idx, PAPI_CSR_SUC_idx, PAPI_CSR_TOT_idx, PAPI_MEM_SCY_idx, PAPI_MEM_RCY_idx,
    PAPI_MEM_WCY_idx, PAPI_STL_ICY_idx, PAPI_FUL_ICY_idx, PAPI_STL_CCY_idx, PAPI_FUL_CCY_idx, PAPI_HW_INT_idx,
    PAPI_BR_UCN_idx, PAPI_BR_CN_idx, PAPI_BR_TKN_idx, PAPI_BR_NTK_idx, PAPI_BR_MSP_idx, PAPI_BR_PRC_idx,
    PAPI_FMA_INS_idx, PAPI_TOT_IIS_idx, PAPI_TOT_INS_idx, PAPI_INT_INS_idx, PAPI_FP_INS_idx, PAPI_LD_INS_idx,
    PAPI_SR_INS_idx, PAPI_BR_INS_idx, PAPI_VEC_INS_idx, PAPI_RES_STL_idx, PAPI_FP_STAL_idx, PAPI_TOT_CYC_idx,
    PAPI_LST_INS_idx, PAPI_SYC_INS_idx, PAPI_L1_DCH_idx, PAPI_L2_DCH_idx, PAPI_L1_DCA_idx, PAPI_L2_DCA_idx,
    PAPI_L3_DCA_idx, PAPI_L1_DCR_idx, PAPI_L2_DCR_idx, PAPI_L3_DCR_idx, PAPI_L1_DCW_idx, PAPI_L2_DCW_idx,
    PAPI_L3_DCW_idx, PAPI_L1_ICH_idx, PAPI_L2_ICH_idx, PAPI_L3_ICH_idx, PAPI_L1_ICA_idx, PAPI_L2_ICA_idx,
    PAPI_L3_ICA_idx, PAPI_L1_ICR_idx, PAPI_L2_ICR_idx, PAPI_L3_ICR_idx, PAPI_L1_ICW_idx, PAPI_L2_ICW_idx,
    PAPI_L3_ICW_idx, PAPI_L1_TCH_idx, PAPI_L2_TCH_idx, PAPI_L3_TCH_idx, PAPI_L1_TCA_idx, PAPI_L2_TCA_idx,
    PAPI_L3_TCA_idx, PAPI_L1_TCR_idx, PAPI_L2_TCR_idx, PAPI_L3_TCR_idx, PAPI_L1_TCW_idx, PAPI_L2_TCW_idx,
    PAPI_L3_TCW_idx, PAPI_FML_INS_idx, PAPI_FAD_INS_idx, PAPI_FDV_INS_idx, PAPI_FSQ_INS_idx, PAPI_FNV_INS_idx,
    PAPI_FP_OPS_idx, PAPI_SP_OPS_idx, PAPI_DP_OPS_idx, PAPI_VEC_SP_idx, PAPI_VEC_DP_idx, PAPI_REF_CYC_idx, PAPI_END_idx
};
#define PAPI_L1_DCM (PAPI_PRESET_MASK | PAPI_L1_DCM_idx)
#define PAPI_L1_ICM (PAPI_PRESET_MASK | PAPI_L1_ICM_idx)
#define PAPI_L2_DCM (PAPI_PRESET_MASK | PAPI_L2_DCM_idx)
#define PAPI_L2_ICM (PAPI_PRESET_MASK | PAPI_L2_ICM_idx)
#define PAPI_L3_DCM (PAPI_PRESET_MASK | PAPI_L3_DCM_idx)
#define PAPI_L3_ICM (PAPI_PRESET_MASK | PAPI_L3_ICM_idx)
#define PAPI_L1_TCM (PAPI_PRESET_MASK | PAPI_L1_TCM_idx)
#define PAPI_L2_TCM (PAPI_PRESET_MASK | PAPI_L2_TCM_idx)
#define PAPI_L3_TCM (PAPI_PRESET_MASK | PAPI_L3_TCM_idx)
#define PAPI_CA_SNP (PAPI_PRESET_MASK | PAPI_CA_SNP_idx)
#define PAPI_CA_SHR (PAPI_PRESET_MASK | PAPI_CA_SHR_idx)
#define PAPI_CA_CLN (PAPI_PRESET_MASK | PAPI_CA_CLN_idx)
#define PAPI_CA_INV (PAPI_PRESET_MASK | PAPI_CA_INV_idx)
#define PAPI_CA_ITV (PAPI_PRESET_MASK | PAPI_CA_ITV_idx)
#define PAPI_L3_LDM (PAPI_PRESET_MASK | PAPI_L3_LDM_idx)
#define PAPI_L3_STM (PAPI_PRESET_MASK | PAPI_L3_STM_idx)
#define PAPI_BRU_IDL (PAPI_PRESET_MASK | PAPI_BRU_IDL_idx)
#define PAPI_FXU_IDL (PAPI_PRESET_MASK | PAPI_FXU_IDL_idx)
#define PAPI_FPU_IDL (PAPI_PRESET_MASK | PAPI_FPU_IDL_idx)
#define PAPI_LSU_IDL (PAPI_PRESET_MASK | PAPI_LSU_IDL_idx)
#define PAPI_TLB_DM (PAPI_PRESET_MASK | PAPI_TLB_DM_idx)
#define PAPI_TLB_IM (PAPI_PRESET_MASK | PAPI_TLB_IM_idx)
#define PAPI_TLB_TL (PAPI_PRESET_MASK | PAPI_TLB_TL_idx)
#define PAPI_L1_LDM (PAPI_PRESET_MASK | PAPI_L1_LDM_idx)
#define PAPI_L1_STM (PAPI_PRESET_MASK | PAPI_L1_STM_idx)
#define PAPI_L2_LDM (PAPI_PRESET_MASK | PAPI_L2_LDM_idx)
#define PAPI_L2_STM (PAPI_PRESET_MASK | PAPI_L2_STM_idx)
#define PAPI_BTAC_M (PAPI_PRESET_MASK | PAPI_BTAC_M_idx)
#define PAPI_PRF_DM (PAPI_PRESET_MASK | PAPI_PRF_DM_idx)
#define PAPI_L3_DCH (PAPI_PRESET_MASK | PAPI_L3_DCH_idx)
#define PAPI_TLB_SD (PAPI_PRESET_MASK | PAPI_TLB_SD_idx)
#define PAPI_CSR_FAL (PAPI_PRESET_MASK | PAPI_CSR_FAL_idx)
#define PAPI_CSR_SUC (PAPI_PRESET_MASK | PAPI_CSR_SUC_idx)
#define PAPI_CSR_TOT (PAPI_PRESET_MASK | PAPI_CSR_TOT_idx)
#define PAPI_MEM_SCY (PAPI_PRESET_MASK | PAPI_MEM_SCY_idx)
#define PAPI_MEM_RCY (PAPI_PRESET_MASK | PAPI_MEM_RCY_idx)
#define PAPI_MEM_WCY (PAPI_PRESET_MASK | PAPI_MEM_WCY_idx)
#define PAPI_STL_ICY (PAPI_PRESET_MASK | PAPI_STL_ICY_idx)
#define PAPI_FUL_ICY (PAPI_PRESET_MASK | PAPI_FUL_ICY_idx)
#define PAPI_STL_CCY (PAPI_PRESET_MASK | PAPI_STL_CCY_idx)
#define PAPI_FUL_CCY (PAPI_PRESET_MASK | PAPI_FUL_CCY_idx)
#define PAPI_HW_INT (PAPI_PRESET_MASK | PAPI_HW_INT_idx)
#define PAPI_BR_UCN (PAPI_PRESET_MASK | PAPI_BR_UCN_idx)
#define PAPI_BR_CN (PAPI_PRESET_MASK | PAPI_BR_CN_idx)
#define PAPI_BR_TKN (PAPI_PRESET_MASK | PAPI_BR_TKN_idx)
#define PAPI_BR_NTK (PAPI_PRESET_MASK | PAPI_BR_NTK_idx)
#define PAPI_BR_MSP (PAPI_PRESET_MASK | PAPI_BR_MSP_idx)
#define PAPI_BR_PRC (PAPI_PRESET_MASK | PAPI_BR_PRC_idx)
#define PAPI_FMA_INS (PAPI_PRESET_MASK | PAPI_FMA_INS_idx)
#define PAPI_TOT_IIS (PAPI_PRESET_MASK | PAPI_TOT_IIS_idx)
#define PAPI_TOT_INS (PAPI_PRESET_MASK | PAPI_TOT_INS_idx)
#define PAPI_INT_INS (PAPI_PRESET_MASK | PAPI_INT_INS_idx)
#define PAPI_FP_INS (PAPI_PRESET_MASK | PAPI_FP_INS_idx)
#define PAPI_LD_INS (PAPI_PRESET_MASK | PAPI_LD_INS_idx)
#define PAPI_SR_INS (PAPI_PRESET_MASK | PAPI_SR_INS_idx)
#define PAPI_BR_INS (PAPI_PRESET_MASK | PAPI_BR_INS_idx)
#define PAPI_VEC_INS (PAPI_PRESET_MASK | PAPI_VEC_INS_idx)
#define PAPI_RES_STL (PAPI_PRESET_MASK | PAPI_RES_STL_idx)
#define PAPI_FP_STAL (PAPI_PRESET_MASK | PAPI_FP_STAL_idx)
#define PAPI_TOT_CYC (PAPI_PRESET_MASK | PAPI_TOT_CYC_idx)
#define PAPI_LST_INS (PAPI_PRESET_MASK | PAPI_LST_INS_idx)
#define PAPI_SYC_INS (PAPI_PRESET_MASK | PAPI_SYC_INS_idx)
#define PAPI_L1_DCH (PAPI_PRESET_MASK | PAPI_L1_DCH_idx)
#define PAPI_L2_DCH (PAPI_PRESET_MASK | PAPI_L2_DCH_idx)
#define PAPI_L1_DCA (PAPI_PRESET_MASK | PAPI_L1_DCA_idx)
#define PAPI_L2_DCA (PAPI_PRESET_MASK | PAPI_L2_DCA_idx)
#define PAPI_L3_DCA (PAPI_PRESET_MASK | PAPI_L3_DCA_idx)
#define PAPI_L1_DCR (PAPI_PRESET_MASK | PAPI_L1_DCR_idx)
#define PAPI_L2_DCR (PAPI_PRESET_MASK | PAPI_L2_DCR_idx)
#define PAPI_L3_DCR (PAPI_PRESET_MASK | PAPI_L3_DCR_idx)
#define PAPI_L1_DCW (PAPI_PRESET_MASK | PAPI_L1_DCW_idx)
#define PAPI_L2_DCW (PAPI_PRESET_MASK | PAPI_L2_DCW_idx)
#define PAPI_L3_DCW (PAPI_PRESET_MASK | PAPI_L3_DCW_idx)
#define PAPI_L1_ICH (PAPI_PRESET_MASK | PAPI_L1_ICH_idx)
#define PAPI_L2_ICH (PAPI_PRESET_MASK | PAPI_L2_ICH_idx)
#define PAPI_L3_ICH (PAPI_PRESET_MASK | PAPI_L3_ICH_idx)
#define PAPI_L1_ICA (PAPI_PRESET_MASK | PAPI_L1_ICA_idx)
#define PAPI_L2_ICA (PAPI_PRESET_MASK | PAPI_L2_ICA_idx)
#define PAPI_L3_ICA (PAPI_PRESET_MASK | PAPI_L3_ICA_idx)
#define PAPI_L1_ICR (PAPI_PRESET_MASK | PAPI_L1_ICR_idx)
#define PAPI_L2_ICR (PAPI_PRESET_MASK | PAPI_L2_ICR_idx)
#define PAPI_L3_ICR (PAPI_PRESET_MASK | PAPI_L3_ICR_idx)
#define PAPI_L1_ICW (PAPI_PRESET_MASK | PAPI_L1_ICW_idx)
#define PAPI_L2_ICW (PAPI_PRESET_MASK | PAPI_L2_ICW_idx)
#define PAPI_L3_ICW (PAPI_PRESET_MASK | PAPI_L3_ICW_idx)
#define PAPI_L1_TCH (PAPI_PRESET_MASK | PAPI_L1_TCH_idx)
#define PAPI_L2_TCH (PAPI_PRESET_MASK | PAPI_L2_TCH_idx)
#define PAPI_L3_TCH (PAPI_PRESET_MASK | PAPI_L3_TCH_idx)
#define PAPI_L1_TCA (PAPI_PRESET_MASK | PAPI_L1_TCA_idx)
#define PAPI_L2_TCA (PAPI_PRESET_MASK | PAPI_L2_TCA_idx)
#define PAPI_L3_TCA (PAPI_PRESET_MASK | PAPI_L3_TCA_idx)
#define PAPI_L1_TCR (PAPI_PRESET_MASK | PAPI_L1_TCR_idx)
#define PAPI_L2_TCR (PAPI_PRESET_MASK | PAPI_L2_TCR_idx)
#define PAPI_L3_TCR (PAPI_PRESET_MASK | PAPI_L3_TCR_idx)
#define PAPI_L1_TCW (PAPI_PRESET_MASK | PAPI_L1_TCW_idx)
#define PAPI_L2_TCW (PAPI_PRESET_MASK | PAPI_L2_TCW_idx)
#define PAPI_L3_TCW (PAPI_PRESET_MASK | PAPI_L3_TCW_idx)
#define PAPI_FML_INS (PAPI_PRESET_MASK | PAPI_FML_INS_idx)
#define PAPI_FAD_INS (PAPI_PRESET_MASK | PAPI_FAD_INS_idx)
#define PAPI_FDV_INS (PAPI_PRESET_MASK | PAPI_FDV_INS_idx)
#define PAPI_FSQ_INS (PAPI_PRESET_MASK | PAPI_FSQ_INS_idx)
#define PAPI_FNV_INS (PAPI_PRESET_MASK | PAPI_FNV_INS_idx)
#define PAPI_FP_OPS (PAPI_PRESET_MASK | PAPI_FP_OPS_idx)
#define PAPI_SP_OPS (PAPI_PRESET_MASK | PAPI_SP_OPS_idx)
#define PAPI_DP_OPS (PAPI_PRESET_MASK | PAPI_DP_OPS_idx)
#define PAPI_VEC_SP (PAPI_PRESET_MASK | PAPI_VEC_SP_idx)
#define PAPI_VEC_DP (PAPI_PRESET_MASK | PAPI_VEC_DP_idx)
#define PAPI_REF_CYC (PAPI_PRESET_MASK | PAPI_REF_CYC_idx)
#define PAPI_END (PAPI_PRESET_MASK | PAPI_END_idx)

/* The modifiers of an enumeration. */
enum {
    PAPI_ENUM_EVENTS, PAPI_ENUM_FIRST, PAPI_PRESET_ENUM_AVAIL, PAPI_PRESET_ENUM_MSC, PAPI_PRESET_ENUM_INS,
    PAPI_PRESET_ENUM_IDL, PAPI_PRESET_ENUM_BR, PAPI_PRESET_ENUM_CND, PAPI_PRESET_ENUM_MEM, PAPI_PRESET_ENUM_CACH,
    PAPI_PRESET_ENUM_L1, PAPI_PRESET_ENUM_L2, PAPI_PRESET_ENUM_L3, PAPI_PRESET_ENUM_TLB, PAPI_PRESET_ENUM_FP,
    PAPI_NTV_ENUM_UMASKS, PAPI_NTV_ENUM_UMASK_COMBOS, PAPI_NTV_ENUM_IARR, PAPI_NTV_ENUM_DARR, PAPI_NTV_ENUM_OPCM,
    PAPI_NTV_ENUM_IEAR, PAPI_NTV_ENUM_DEAR, PAPI_NTV_ENUM_GROUPS
};
#define PAPI_ENUM_ALL PAPI_ENUM_EVENTS
#define PAPI_NTV_GROUP_AND_MASK 0x00FF0000
#define PAPI_NTV_GROUP_SHIFT 16

/* The bits of PAPI_event_info_t.event_type. */
#define PAPI_PRESET_BIT_MSC (1 << PAPI_PRESET_ENUM_MSC)
#define PAPI_PRESET_BIT_INS (1 << PAPI_PRESET_ENUM_INS)
#define PAPI_PRESET_BIT_IDL (1 << PAPI_PRESET_ENUM_IDL)
#define PAPI_PRESET_BIT_BR (1 << PAPI_PRESET_ENUM_BR)
#define PAPI_PRESET_BIT_CND (1 << PAPI_PRESET_ENUM_CND)
#define PAPI_PRESET_BIT_MEM (1 << PAPI_PRESET_ENUM_MEM)
#define PAPI_PRESET_BIT_CACH (1 << PAPI_PRESET_ENUM_CACH)
#define PAPI_PRESET_BIT_L1 (1 << PAPI_PRESET_ENUM_L1)
#define PAPI_PRESET_BIT_L2 (1 << PAPI_PRESET_ENUM_L2)
#define PAPI_PRESET_BIT_L3 (1 << PAPI_PRESET_ENUM_L3)
#define PAPI_PRESET_BIT_TLB (1 << PAPI_PRESET_ENUM_TLB)
#define PAPI_PRESET_BIT_FP (1 << PAPI_PRESET_ENUM_FP)
#define PAPI_DERIVED 0x1

enum { PAPI_LOCATION_CORE, PAPI_LOCATION_CPU, PAPI_LOCATION_PACKAGE, PAPI_LOCATION_UNCORE };
enum { PAPI_DATATYPE_INT64, PAPI_DATATYPE_UINT64, PAPI_DATATYPE_FP64, PAPI_DATATYPE_BIT64 };
enum { PAPI_VALUETYPE_RUNNING_SUM, PAPI_VALUETYPE_ABSOLUTE };
enum { PAPI_TIMESCOPE_SINCE_START, PAPI_TIMESCOPE_SINCE_LAST, PAPI_TIMESCOPE_UNTIL_NEXT, PAPI_TIMESCOPE_POINT };
enum { PAPI_UPDATETYPE_ARBITRARY, PAPI_UPDATETYPE_PUSH, PAPI_UPDATETYPE_PULL, PAPI_UPDATETYPE_FIXEDFREQ };

typedef struct {
    unsigned int event_code;
    char symbol[PAPI_HUGE_STR_LEN], short_descr[PAPI_MIN_STR_LEN], long_descr[PAPI_HUGE_STR_LEN];
    int component_index;
    char units[PAPI_MIN_STR_LEN];
    int location, data_type, value_type, timescope, update_type, update_freq;
    /* For a preset, the number of entries in `code` and `name`. It is 0 if the preset cannot be counted. */
    unsigned int count;
    unsigned int event_type;
    char derived[PAPI_MIN_STR_LEN], postfix[PAPI_2MAX_STR_LEN];
    unsigned int code[PAPI_MAX_INFO_TERMS];
    char name[PAPI_MAX_INFO_TERMS][PAPI_2MAX_STR_LEN];
    /* The reason that a preset cannot be counted. */
    char note[PAPI_HUGE_STR_LEN];
} PAPI_event_info_t;

int PAPI_event_name_to_code(const char *name, int *code);
/* `name` must hold PAPI_MAX_STR_LEN bytes. */
int PAPI_event_code_to_name(int code, char *name);
int PAPI_get_event_info(int code, PAPI_event_info_t *info);
int PAPI_get_event_component(int code);
#define PAPI_COMPONENT_INDEX(code) PAPI_get_event_component(code)
/* These return PAPI_OK if the calling thread can count the event. */
int PAPI_query_event(int code);
int PAPI_query_named_event(const char *name);
/* These replace *code with the next one of its kind, and return PAPI_ENOEVNT after the last. */
int PAPI_enum_event(int *code, int modifier);
int PAPI_enum_cmp_event(int *code, int modifier, int component);

/* ---- Event sets ---- */

/* A handle must have this value before PAPI_create_eventset(). */
#define PAPI_NULL (-1)

/* The bits of a set's state. */
#define PAPI_STOPPED 0x01
#define PAPI_RUNNING 0x02
#define PAPI_PAUSED 0x04
#define PAPI_NOT_INIT 0x08
#define PAPI_OVERFLOWING 0x10
#define PAPI_PROFILING 0x20
#define PAPI_MULTIPLEXING 0x40
#define PAPI_ATTACHED 0x80
#define PAPI_CPU_ATTACHED 0x100

int PAPI_create_eventset(int *set);
int PAPI_cleanup_eventset(int set);
/* The set must be empty. */
int PAPI_destroy_eventset(int *set);
int PAPI_assign_eventset_component(int set, int component);
int PAPI_get_eventset_component(int set);
int PAPI_state(int set, int *state);
int PAPI_num_events(int set);
int PAPI_list_events(int set, int *codes, int *count);
int PAPI_add_event(int set, int code);
int PAPI_add_named_event(int set, const char *name);
int PAPI_remove_event(int set, int code);
int PAPI_remove_named_event(int set, const char *name);
/* If a code other than the first fails, these return the number of codes before it. */
int PAPI_add_events(int set, int *codes, int count);
int PAPI_remove_events(int set, int *codes, int count);

/* `values` has one element for each event. If a count is unknown, the status is PAPI_ECLOST. */
int PAPI_start(int set);
int PAPI_read(int set, long long *values);
int PAPI_read_ts(int set, long long *values, long long *cycles);
int PAPI_accum(int set, long long *values);
int PAPI_reset(int set);
/* `values` may be null. */
int PAPI_stop(int set, long long *values);

/* ---- Options ---- */

#define PAPI_DOM_USER 0x1
#define PAPI_DOM_KERNEL 0x2
#define PAPI_DOM_OTHER 0x4
#define PAPI_DOM_SUPERVISOR 0x8
#define PAPI_DOM_ALL (PAPI_DOM_USER | PAPI_DOM_KERNEL | PAPI_DOM_OTHER | PAPI_DOM_SUPERVISOR)
#define PAPI_DOM_MIN PAPI_DOM_USER
#define PAPI_DOM_MAX PAPI_DOM_ALL
#define PAPI_DOM_HWSPEC 0x80000000

#define PAPI_GRN_THR 0x1
#define PAPI_GRN_PROC 0x2
#define PAPI_GRN_PROCG 0x4
#define PAPI_GRN_SYS 0x8
#define PAPI_GRN_SYS_CPU 0x10
#define PAPI_GRN_MIN PAPI_GRN_THR
#define PAPI_GRN_MAX PAPI_GRN_SYS_CPU

#define PAPI_MULTIPLEX_DEFAULT 0x0
#define PAPI_MULTIPLEX_FORCE_SW 0x1
#define PAPI_INHERIT_NONE 0
#define PAPI_INHERIT_ALL 1

/* The `option` of PAPI_get_opt() and PAPI_set_opt(). */
#define PAPI_DETACH 1
#define PAPI_DEBUG 2
#define PAPI_MULTIPLEX 3
#define PAPI_DEFDOM 4
#define PAPI_DOMAIN 5
#define PAPI_DEFGRN 6
#define PAPI_GRANUL 7
#define PAPI_DEF_MPX_NS 8
#define PAPI_MAX_MPX_CTRS 11
#define PAPI_PROFIL 12
#define PAPI_PRELOAD 13
#define PAPI_CLOCKRATE 14
#define PAPI_MAX_HWCTRS 15
#define PAPI_HWINFO 16
#define PAPI_EXEINFO 17
#define PAPI_MAX_CPUS 18
#define PAPI_ATTACH 19
#define PAPI_SHLIBINFO 20
#define PAPI_LIB_VERSION 21
#define PAPI_COMPONENTINFO 22
#define PAPI_DATA_ADDRESS 23
#define PAPI_INSTR_ADDRESS 24
#define PAPI_DEF_ITIMER 25
#define PAPI_DEF_ITIMER_NS 26
#define PAPI_CPU_ATTACH 27
#define PAPI_INHERIT 28
#define PAPI_USER_EVENTS_FILE 29

typedef int (*PAPI_debug_handler_t)(int status);
typedef char *PAPI_user_defined_events_file_t;
typedef struct { int level; PAPI_debug_handler_t handler; } PAPI_debug_option_t;
typedef struct { int eventset, inherit; } PAPI_inherit_option_t;
typedef struct { int def_cidx, eventset, domain; } PAPI_domain_option_t;
typedef struct { int def_cidx, eventset, granularity; } PAPI_granularity_option_t;
typedef struct { int eventset; unsigned long tid; } PAPI_attach_option_t;
typedef struct { int eventset; unsigned int cpu_num; } PAPI_cpu_option_t;
typedef struct { int eventset, ns, flags; } PAPI_multiplex_option_t;
typedef struct { int timer_sig, timer_num, timer_us; } PAPI_mpx_info_t;
typedef struct { int itimer_num, itimer_sig, ns, flags; } PAPI_itimer_option_t;
typedef struct { int eventset; vptr_t start, end; int start_off, end_off; } PAPI_addr_range_option_t;
typedef struct {
    char lib_preload_env[PAPI_MAX_STR_LEN], lib_preload_sep, lib_dir_env[PAPI_MAX_STR_LEN], lib_dir_sep;
} PAPI_preload_info_t;

typedef union {
    PAPI_debug_option_t debug;
    PAPI_domain_option_t domain, defdomain;
    PAPI_granularity_option_t granularity, defgranularity;
    PAPI_attach_option_t attach;
    PAPI_cpu_option_t cpu;
    PAPI_inherit_option_t inherit;
    PAPI_multiplex_option_t multiplex;
    PAPI_itimer_option_t itimer;
    PAPI_addr_range_option_t addr;
    PAPI_preload_info_t preload;
    PAPI_user_defined_events_file_t events_file;
    struct papi_component_info *cmp_info;
    struct papi_hw_info *hw_info;
    struct papi_exe_info *exe_info;
    struct papi_shlib_info *shlib_info;
} PAPI_option_t;

int PAPI_get_opt(int option, PAPI_option_t *value);
int PAPI_get_cmp_opt(int option, PAPI_option_t *value, int component);
int PAPI_set_opt(int option, PAPI_option_t *value);
/* These set the defaults of sets that have no component yet. */
int PAPI_set_domain(int domain);
int PAPI_set_cmp_domain(int domain, int component);
int PAPI_set_granularity(int granularity);
int PAPI_set_cmp_granularity(int granularity, int component);
int PAPI_attach(int set, unsigned long tid);
int PAPI_detach(int set);
int PAPI_multiplex_init(void);
int PAPI_set_multiplex(int set);
int PAPI_get_multiplex(int set);

/* ---- Threads ---- */

#define PAPI_USR1_TLS 0x0
#define PAPI_USR2_TLS 0x1
#define PAPI_TLS_HIGH_LEVEL 0x2
#define PAPI_NUM_TLS 0x3
#define PAPI_TLS_USR1 PAPI_USR1_TLS
#define PAPI_TLS_USR2 PAPI_USR2_TLS
#define PAPI_TLS_NUM PAPI_NUM_TLS
#define PAPI_TLS_ALL_THREADS 0x10
#define PAPI_USR1_LOCK 0x0
#define PAPI_USR2_LOCK 0x1
#define PAPI_NUM_LOCK 0x2
#define PAPI_LOCK_USR1 PAPI_USR1_LOCK
#define PAPI_LOCK_USR2 PAPI_USR2_LOCK
#define PAPI_LOCK_NUM PAPI_NUM_LOCK

typedef unsigned long PAPI_thread_id_t;
typedef struct { int num; PAPI_thread_id_t *id; void **data; } PAPI_all_thr_spec_t;

int PAPI_thread_init(unsigned long (*get_id)(void));
unsigned long PAPI_thread_id(void);
int PAPI_register_thread(void);
int PAPI_unregister_thread(void);
int PAPI_list_threads(unsigned long *ids, int *count);
int PAPI_get_thr_specific(int tag, void **pointer);
int PAPI_set_thr_specific(int tag, void *pointer);
int PAPI_lock(int lock);
int PAPI_unlock(int lock);

/* ---- Timers: "real" is wall time, and "virt" is the calling thread's CPU time ---- */

long long PAPI_get_real_cyc(void);
long long PAPI_get_real_nsec(void);
long long PAPI_get_real_usec(void);
long long PAPI_get_virt_cyc(void);
long long PAPI_get_virt_nsec(void);
long long PAPI_get_virt_usec(void);

/* ---- Regions, which are written to papi_hl_output/ at exit ---- */

int PAPI_hl_region_begin(const char *name);
int PAPI_hl_read(const char *name);
int PAPI_hl_region_end(const char *name);
int PAPI_hl_stop(void);

/* ---- Rates. The first call starts counting, and each later one gives the values since the previous call ---- */

int PAPI_flips_rate(int code, float *real_seconds, float *cpu_seconds, long long *count, float *millions_per_second);
int PAPI_flops_rate(int code, float *real_seconds, float *cpu_seconds, long long *count, float *millions_per_second);
int PAPI_ipc(float *real_seconds, float *cpu_seconds, long long *instructions, float *per_cycle);
int PAPI_epc(int code, float *real_seconds, float *cpu_seconds, long long *reference_cycles, long long *cycles,
             long long *count, float *per_cycle);
int PAPI_rate_stop(void);

/* ---- Components: "perf_event" and "stealtime" ---- */

typedef struct papi_component_info {
    char name[PAPI_MAX_STR_LEN], short_name[PAPI_MIN_STR_LEN], description[PAPI_MAX_STR_LEN];
    char version[PAPI_MIN_STR_LEN], support_version[PAPI_MIN_STR_LEN], kernel_version[PAPI_MIN_STR_LEN];
    char disabled_reason[PAPI_HUGE_STR_LEN];
    int disabled, initialized, CmpIdx;
    int num_cntrs, num_mpx_cntrs, num_preset_events, num_native_events;
    int default_domain, available_domains, default_granularity, available_granularities;
    int hardware_intr_sig, component_type;
    char *pmu_names[PAPI_PMU_MAX];
    int reserved[8];
    unsigned int hardware_intr : 1, precise_intr : 1, posix1b_timers : 1, kernel_profile : 1, kernel_multiplex : 1;
    unsigned int fast_counter_read : 1, fast_real_timer : 1, fast_virtual_timer : 1;
    unsigned int attach : 1, attach_must_ptrace : 1, cntr_umasks : 1, cpu : 1, inherit : 1, reserved_bits : 19;
} PAPI_component_info_t;

int PAPI_num_components(void);
const PAPI_component_info_t *PAPI_get_component_info(int component);
int PAPI_get_component_index(const char *name);
int PAPI_num_hwctrs(void);
int PAPI_num_cmp_hwctrs(int component);
/* These must precede PAPI_library_init(). */
int PAPI_disable_component(int component);
int PAPI_disable_component_by_name(const char *name);

/* ---- The machine ---- */

#define PAPI_VENDOR_UNKNOWN 0
#define PAPI_VENDOR_INTEL 1
#define PAPI_VENDOR_AMD 2
#define PAPI_VENDOR_IBM 3
#define PAPI_VENDOR_CRAY 4
#define PAPI_VENDOR_SUN 5
#define PAPI_VENDOR_FREESCALE 6
#define PAPI_VENDOR_ARM 7
#define PAPI_VENDOR_MIPS 8
#define PAPI_VENDOR_ARM_ARM 0x41
#define PAPI_VENDOR_ARM_BROADCOM 0x42
#define PAPI_VENDOR_ARM_CAVIUM 0x43
#define PAPI_VENDOR_ARM_FUJITSU 0x46
#define PAPI_VENDOR_ARM_HISILICON 0x48
#define PAPI_VENDOR_ARM_APM 0x50
#define PAPI_VENDOR_ARM_QUALCOMM 0x51

/* The bit fields of a cache's `type`, and the macros that select each. */
#define PAPI_MH_TYPE_EMPTY 0x0
#define PAPI_MH_TYPE_INST 0x1
#define PAPI_MH_TYPE_DATA 0x2
#define PAPI_MH_TYPE_UNIFIED (PAPI_MH_TYPE_INST | PAPI_MH_TYPE_DATA)
#define PAPI_MH_TYPE_VECTOR 0x4
#define PAPI_MH_TYPE_TRACE 0x8
#define PAPI_MH_TYPE_WT 0x00
#define PAPI_MH_TYPE_WB 0x10
#define PAPI_MH_TYPE_UNKNOWN 0x000
#define PAPI_MH_TYPE_LRU 0x100
#define PAPI_MH_TYPE_PSEUDO_LRU 0x200
#define PAPI_MH_TYPE_FIFO 0x400
#define PAPI_MH_TYPE_TLB 0x1000
#define PAPI_MH_TYPE_PREF 0x2000
#define PAPI_MH_TYPE_RD_ALLOC 0x10000
#define PAPI_MH_TYPE_WR_ALLOC 0x20000
#define PAPI_MH_TYPE_RW_ALLOC 0x40000
#define PAPI_MH_CACHE_TYPE(type) (0xf & (type))
#define PAPI_MH_CACHE_WRITE_POLICY(type) (0xf0 & (type))
#define PAPI_MH_CACHE_REPLACEMENT_POLICY(type) (0xf00 & (type))
#define PAPI_MH_CACHE_ALLOCATION_POLICY(type) (0xf0000 & (type))

typedef struct { int type, num_entries, page_size, associativity; } PAPI_mh_tlb_info_t;
typedef struct { int type, size, line_size, num_lines, associativity; } PAPI_mh_cache_info_t;
typedef struct {
    /* These are always PAPI_MH_TYPE_EMPTY. */
    PAPI_mh_tlb_info_t tlb[PAPI_MH_MAX_LEVELS];
    PAPI_mh_cache_info_t cache[PAPI_MH_MAX_LEVELS];
} PAPI_mh_level_t;
typedef struct { int levels; PAPI_mh_level_t level[PAPI_MAX_MEM_HIERARCHY_LEVELS]; } PAPI_mh_info_t;

/* A number that the kernel does not provide is -1. */
typedef struct papi_hw_info {
    /* CPUs per NUMA node, threads per core, and cores per socket. */
    int ncpu, threads, cores;
    int sockets, nnodes, totalcpus;
    int vendor;
    char vendor_string[PAPI_MAX_STR_LEN];
    int model;
    char model_string[PAPI_MAX_STR_LEN];
    float revision;
    int cpuid_family, cpuid_model, cpuid_stepping;
    int cpu_max_mhz, cpu_min_mhz;
    PAPI_mh_info_t mem_hierarchy;
    int virtualized;
    char virtual_vendor_string[PAPI_MAX_STR_LEN], virtual_vendor_version[PAPI_MAX_STR_LEN];
    float mhz;
    int clock_mhz;
    int reserved[8];
} PAPI_hw_info_t;

const PAPI_hw_info_t *PAPI_get_hardware_info(void);

/* ---- The process ---- */

typedef struct {
    char name[PAPI_HUGE_STR_LEN];
    vptr_t text_start, text_end, data_start, data_end, bss_start, bss_end;
} PAPI_address_map_t;
typedef struct papi_exe_info { char fullname[PAPI_HUGE_STR_LEN]; PAPI_address_map_t address_info; } PAPI_exe_info_t;
typedef struct papi_shlib_info { PAPI_address_map_t *map; int count; } PAPI_shlib_info_t;

/* In KiB, except that `pagesize` is in bytes. */
typedef struct {
    long long peak, size, resident, high_water_mark, shared, text, library, heap, locked, stack, pagesize, pte;
} PAPI_dmem_info_t;

const PAPI_exe_info_t *PAPI_get_executable_info(void);
int PAPI_get_dmem_info(PAPI_dmem_info_t *info);

/* ---- Declared so that programs compile. These return PAPI_ENOSUPP, PAPI_ENOCMP or null ---- */

#define PAPI_OVERFLOW_FORCE_SW 0x40
#define PAPI_OVERFLOW_HARDWARE 0x80
#define PAPI_PROFIL_POSIX 0x0
#define PAPI_PROFIL_RANDOM 0x1
#define PAPI_PROFIL_WEIGHTED 0x2
#define PAPI_PROFIL_COMPRESS 0x4
#define PAPI_PROFIL_BUCKET_16 0x8
#define PAPI_PROFIL_BUCKET_32 0x10
#define PAPI_PROFIL_BUCKET_64 0x20
#define PAPI_PROFIL_BUCKETS (PAPI_PROFIL_BUCKET_16 | PAPI_PROFIL_BUCKET_32 | PAPI_PROFIL_BUCKET_64)
#define PAPI_PROFIL_FORCE_SW 0x40
#define PAPI_PROFIL_DATA_EAR 0x80
#define PAPI_PROFIL_INST_EAR 0x100

typedef void (*PAPI_overflow_handler_t)(int set, void *address, long long overflow_vector, void *context);
typedef struct { void *pr_base; unsigned pr_size; vptr_t pr_off; unsigned pr_scale; } PAPI_sprofil_t;

typedef enum {
    PAPI_DEV_TYPE_ID__CPU, PAPI_DEV_TYPE_ID__CUDA, PAPI_DEV_TYPE_ID__ROCM, PAPI_DEV_TYPE_ID__MAX_NUM
} PAPI_dev_type_id_e;
enum {
    PAPI_DEV_TYPE_ENUM__FIRST = 0, PAPI_DEV_TYPE_ENUM__CPU = 1, PAPI_DEV_TYPE_ENUM__CUDA = 2,
    PAPI_DEV_TYPE_ENUM__ROCM = 4, PAPI_DEV_TYPE_ENUM__ALL = 7
};
typedef enum {
    PAPI_DEV_TYPE_ATTR__INT_PAPI_ID, PAPI_DEV_TYPE_ATTR__INT_VENDOR_ID, PAPI_DEV_TYPE_ATTR__CHAR_NAME,
    PAPI_DEV_TYPE_ATTR__INT_COUNT, PAPI_DEV_TYPE_ATTR__CHAR_STATUS
} PAPI_dev_type_attr_e;
typedef enum {
    PAPI_DEV_ATTR__CPU_CHAR_NAME, PAPI_DEV_ATTR__CPU_UINT_L1I_CACHE_SIZE, PAPI_DEV_ATTR__CPU_UINT_L1D_CACHE_SIZE,
    PAPI_DEV_ATTR__CPU_UINT_L2U_CACHE_SIZE, PAPI_DEV_ATTR__CPU_UINT_L3U_CACHE_SIZE,
    PAPI_DEV_ATTR__CPU_UINT_L1I_CACHE_LINE_SIZE, PAPI_DEV_ATTR__CPU_UINT_L1D_CACHE_LINE_SIZE,
    PAPI_DEV_ATTR__CPU_UINT_L2U_CACHE_LINE_SIZE, PAPI_DEV_ATTR__CPU_UINT_L3U_CACHE_LINE_SIZE,
    PAPI_DEV_ATTR__CPU_UINT_L1I_CACHE_LINE_COUNT, PAPI_DEV_ATTR__CPU_UINT_L1D_CACHE_LINE_COUNT,
    PAPI_DEV_ATTR__CPU_UINT_L2U_CACHE_LINE_COUNT, PAPI_DEV_ATTR__CPU_UINT_L3U_CACHE_LINE_COUNT,
    PAPI_DEV_ATTR__CPU_UINT_L1I_CACHE_ASSOC, PAPI_DEV_ATTR__CPU_UINT_L1D_CACHE_ASSOC,
    PAPI_DEV_ATTR__CPU_UINT_L2U_CACHE_ASSOC, PAPI_DEV_ATTR__CPU_UINT_L3U_CACHE_ASSOC,
    PAPI_DEV_ATTR__CPU_UINT_SOCKET_COUNT, PAPI_DEV_ATTR__CPU_UINT_NUMA_COUNT, PAPI_DEV_ATTR__CPU_UINT_CORE_COUNT,
    PAPI_DEV_ATTR__CPU_UINT_THREAD_COUNT, PAPI_DEV_ATTR__CPU_UINT_FAMILY, PAPI_DEV_ATTR__CPU_UINT_MODEL,
    PAPI_DEV_ATTR__CPU_UINT_STEPPING, PAPI_DEV_ATTR__CPU_UINT_NUMA_MEM_SIZE, PAPI_DEV_ATTR__CPU_UINT_THR_NUMA_AFFINITY,
    PAPI_DEV_ATTR__CPU_UINT_THR_PER_NUMA, PAPI_DEV_ATTR__CUDA_ULONG_UID, PAPI_DEV_ATTR__CUDA_CHAR_DEVICE_NAME,
    PAPI_DEV_ATTR__CUDA_UINT_WARP_SIZE, PAPI_DEV_ATTR__CUDA_UINT_SHM_PER_BLK, PAPI_DEV_ATTR__CUDA_UINT_SHM_PER_SM,
    PAPI_DEV_ATTR__CUDA_UINT_BLK_DIM_X, PAPI_DEV_ATTR__CUDA_UINT_BLK_DIM_Y, PAPI_DEV_ATTR__CUDA_UINT_BLK_DIM_Z,
    PAPI_DEV_ATTR__CUDA_UINT_GRD_DIM_X, PAPI_DEV_ATTR__CUDA_UINT_GRD_DIM_Y, PAPI_DEV_ATTR__CUDA_UINT_GRD_DIM_Z,
    PAPI_DEV_ATTR__CUDA_UINT_THR_PER_BLK, PAPI_DEV_ATTR__CUDA_UINT_SM_COUNT, PAPI_DEV_ATTR__CUDA_UINT_MULTI_KERNEL,
    PAPI_DEV_ATTR__CUDA_UINT_MAP_HOST_MEM, PAPI_DEV_ATTR__CUDA_UINT_MEMCPY_OVERLAP,
    PAPI_DEV_ATTR__CUDA_UINT_UNIFIED_ADDR, PAPI_DEV_ATTR__CUDA_UINT_MANAGED_MEM,
    PAPI_DEV_ATTR__CUDA_UINT_COMP_CAP_MAJOR, PAPI_DEV_ATTR__CUDA_UINT_COMP_CAP_MINOR,
    PAPI_DEV_ATTR__CUDA_UINT_BLK_PER_SM, PAPI_DEV_ATTR__ROCM_ULONG_UID, PAPI_DEV_ATTR__ROCM_CHAR_DEVICE_NAME,
    PAPI_DEV_ATTR__ROCM_UINT_WAVEFRONT_SIZE, PAPI_DEV_ATTR__ROCM_UINT_WORKGROUP_SIZE,
    PAPI_DEV_ATTR__ROCM_UINT_WAVE_PER_CU, PAPI_DEV_ATTR__ROCM_UINT_SHM_PER_WG, PAPI_DEV_ATTR__ROCM_UINT_WG_DIM_X,
    PAPI_DEV_ATTR__ROCM_UINT_WG_DIM_Y, PAPI_DEV_ATTR__ROCM_UINT_WG_DIM_Z, PAPI_DEV_ATTR__ROCM_UINT_GRD_DIM_X,
    PAPI_DEV_ATTR__ROCM_UINT_GRD_DIM_Y, PAPI_DEV_ATTR__ROCM_UINT_GRD_DIM_Z, PAPI_DEV_ATTR__ROCM_UINT_CU_COUNT,
    PAPI_DEV_ATTR__ROCM_UINT_SIMD_PER_CU, PAPI_DEV_ATTR__ROCM_UINT_COMP_CAP_MAJOR,
    PAPI_DEV_ATTR__ROCM_UINT_COMP_CAP_MINOR
} PAPI_dev_attr_e;

int PAPI_write(int set, long long *values);
int PAPI_overflow(int set, int code, int threshold, int flags, PAPI_overflow_handler_t handler);
int PAPI_get_overflow_event_index(int set, long long overflow_vector, int *indices, int *count);
int PAPI_profil(void *buffer, unsigned size, vptr_t offset, unsigned scale, int set, int code, int threshold,
                int flags);
int PAPI_sprofil(PAPI_sprofil_t *profiles, int count, int set, int code, int threshold, int flags);
const PAPI_shlib_info_t *PAPI_get_shared_lib_info(void);
int PAPI_enum_dev_type(int modifier, void **handle);
int PAPI_get_dev_type_attr(void *handle, PAPI_dev_type_attr_e attribute, void *value);
int PAPI_get_dev_attr(void *handle, int id, PAPI_dev_attr_e attribute, void *value);

#ifdef __cplusplus
}
#endif

#endif

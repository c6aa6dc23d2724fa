//! PAPI's presets. The tables define each as a sum of events with integer weights, where the processor has them.

use super::expansion::{Expansion, expand_formula};
use super::pmu::Pmu;
use super::{Catalog, Event, Kind, PerfEvent, Term, explain_missing_pmu};
use unhalted_model::{Nanos, Unavailable};

/// One of PAPI's preset events. Its name is an event name, which any [`EventSet`](crate::EventSet) accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preset {
    /// Its name, such as `PAPI_TOT_CYC`.
    pub name: &'static str,
    /// What it counts.
    pub description: &'static str,
}

const fn define_preset(name: &'static str, description: &'static str) -> Preset {
    Preset { name, description }
}

static PRESETS: [Preset; 108] = [
    define_preset("PAPI_L1_DCM", "L1 misses for data"),
    define_preset("PAPI_L1_ICM", "L1 misses for code"),
    define_preset("PAPI_L2_DCM", "L2 misses for data"),
    define_preset("PAPI_L2_ICM", "L2 misses for code"),
    define_preset("PAPI_L3_DCM", "L3 misses for data"),
    define_preset("PAPI_L3_ICM", "L3 misses for code"),
    define_preset("PAPI_L1_TCM", "L1 misses for data and code"),
    define_preset("PAPI_L2_TCM", "L2 misses for data and code"),
    define_preset("PAPI_L3_TCM", "L3 misses for data and code"),
    define_preset("PAPI_CA_SNP", "Snoop requests"),
    define_preset("PAPI_CA_SHR", "Requests to own a line that is shared"),
    define_preset("PAPI_CA_CLN", "Requests to own a line that is clean"),
    define_preset("PAPI_CA_INV", "Requests to invalidate a line"),
    define_preset("PAPI_CA_ITV", "Requests that another cache answered"),
    define_preset("PAPI_L3_LDM", "L3 misses of loads"),
    define_preset("PAPI_L3_STM", "L3 misses of stores"),
    define_preset("PAPI_BRU_IDL", "Idle cycles of the branch units"),
    define_preset("PAPI_FXU_IDL", "Idle cycles of the integer units"),
    define_preset("PAPI_FPU_IDL", "Idle cycles of the floating-point units"),
    define_preset("PAPI_LSU_IDL", "Idle cycles of the load and store units"),
    define_preset("PAPI_TLB_DM", "TLB misses for data"),
    define_preset("PAPI_TLB_IM", "TLB misses for code"),
    define_preset("PAPI_TLB_TL", "TLB misses for data and code"),
    define_preset("PAPI_L1_LDM", "L1 misses of loads"),
    define_preset("PAPI_L1_STM", "L1 misses of stores"),
    define_preset("PAPI_L2_LDM", "L2 misses of loads"),
    define_preset("PAPI_L2_STM", "L2 misses of stores"),
    define_preset("PAPI_BTAC_M", "Misses in the cache of branch targets"),
    define_preset("PAPI_PRF_DM", "Data prefetches that missed"),
    define_preset("PAPI_L3_DCH", "L3 hits for data"),
    define_preset("PAPI_TLB_SD", "TLB entries invalidated by other CPUs"),
    define_preset("PAPI_CSR_FAL", "Conditional stores that failed"),
    define_preset("PAPI_CSR_SUC", "Conditional stores that succeeded"),
    define_preset("PAPI_CSR_TOT", "Conditional stores"),
    define_preset("PAPI_MEM_SCY", "Stall cycles due to memory"),
    define_preset("PAPI_MEM_RCY", "Stall cycles due to loads"),
    define_preset("PAPI_MEM_WCY", "Stall cycles due to stores"),
    define_preset("PAPI_STL_ICY", "Cycles that issued nothing"),
    define_preset("PAPI_FUL_ICY", "Cycles that issued at full width"),
    define_preset("PAPI_STL_CCY", "Cycles that retired nothing"),
    define_preset("PAPI_FUL_CCY", "Cycles that retired at full width"),
    define_preset("PAPI_HW_INT", "Interrupts taken"),
    define_preset("PAPI_BR_UCN", "Branches without a condition"),
    define_preset("PAPI_BR_CN", "Branches with a condition"),
    define_preset("PAPI_BR_TKN", "Conditional branches that jumped"),
    define_preset("PAPI_BR_NTK", "Conditional branches that fell through"),
    define_preset("PAPI_BR_MSP", "Conditional branches with a wrong prediction"),
    define_preset("PAPI_BR_PRC", "Conditional branches with a right prediction"),
    define_preset("PAPI_FMA_INS", "Fused multiply-adds"),
    define_preset("PAPI_TOT_IIS", "Issued instructions"),
    define_preset("PAPI_TOT_INS", "Retired instructions"),
    define_preset("PAPI_INT_INS", "Instructions on integers"),
    define_preset("PAPI_FP_INS", "Instructions on floating-point values"),
    define_preset("PAPI_LD_INS", "Loads"),
    define_preset("PAPI_SR_INS", "Stores"),
    define_preset("PAPI_BR_INS", "Branches"),
    define_preset("PAPI_VEC_INS", "Instructions on vectors"),
    define_preset("PAPI_RES_STL", "Stall cycles due to any resource"),
    define_preset("PAPI_FP_STAL", "Stall cycles of the floating-point units"),
    define_preset("PAPI_TOT_CYC", "Unhalted core cycles"),
    define_preset("PAPI_LST_INS", "Loads and stores"),
    define_preset("PAPI_SYC_INS", "Barriers and other synchronizing instructions"),
    define_preset("PAPI_L1_DCH", "L1 hits for data"),
    define_preset("PAPI_L2_DCH", "L2 hits for data"),
    define_preset("PAPI_L1_DCA", "L1 accesses for data"),
    define_preset("PAPI_L2_DCA", "L2 accesses for data"),
    define_preset("PAPI_L3_DCA", "L3 accesses for data"),
    define_preset("PAPI_L1_DCR", "L1 reads for data"),
    define_preset("PAPI_L2_DCR", "L2 reads for data"),
    define_preset("PAPI_L3_DCR", "L3 reads for data"),
    define_preset("PAPI_L1_DCW", "L1 writes for data"),
    define_preset("PAPI_L2_DCW", "L2 writes for data"),
    define_preset("PAPI_L3_DCW", "L3 writes for data"),
    define_preset("PAPI_L1_ICH", "L1 hits for code"),
    define_preset("PAPI_L2_ICH", "L2 hits for code"),
    define_preset("PAPI_L3_ICH", "L3 hits for code"),
    define_preset("PAPI_L1_ICA", "L1 accesses for code"),
    define_preset("PAPI_L2_ICA", "L2 accesses for code"),
    define_preset("PAPI_L3_ICA", "L3 accesses for code"),
    define_preset("PAPI_L1_ICR", "L1 reads for code"),
    define_preset("PAPI_L2_ICR", "L2 reads for code"),
    define_preset("PAPI_L3_ICR", "L3 reads for code"),
    define_preset("PAPI_L1_ICW", "L1 writes for code"),
    define_preset("PAPI_L2_ICW", "L2 writes for code"),
    define_preset("PAPI_L3_ICW", "L3 writes for code"),
    define_preset("PAPI_L1_TCH", "L1 hits for data and code"),
    define_preset("PAPI_L2_TCH", "L2 hits for data and code"),
    define_preset("PAPI_L3_TCH", "L3 hits for data and code"),
    define_preset("PAPI_L1_TCA", "L1 accesses for data and code"),
    define_preset("PAPI_L2_TCA", "L2 accesses for data and code"),
    define_preset("PAPI_L3_TCA", "L3 accesses for data and code"),
    define_preset("PAPI_L1_TCR", "L1 reads for data and code"),
    define_preset("PAPI_L2_TCR", "L2 reads for data and code"),
    define_preset("PAPI_L3_TCR", "L3 reads for data and code"),
    define_preset("PAPI_L1_TCW", "L1 writes for data and code"),
    define_preset("PAPI_L2_TCW", "L2 writes for data and code"),
    define_preset("PAPI_L3_TCW", "L3 writes for data and code"),
    define_preset("PAPI_FML_INS", "Floating-point multiplications"),
    define_preset("PAPI_FAD_INS", "Floating-point additions"),
    define_preset("PAPI_FDV_INS", "Floating-point divisions"),
    define_preset("PAPI_FSQ_INS", "Floating-point square roots"),
    define_preset("PAPI_FNV_INS", "Floating-point reciprocals"),
    define_preset("PAPI_FP_OPS", "FLOPs of any precision"),
    define_preset("PAPI_SP_OPS", "Single-precision FLOPs"),
    define_preset("PAPI_DP_OPS", "Double-precision FLOPs"),
    define_preset("PAPI_VEC_SP", "Instructions on single-precision vectors"),
    define_preset("PAPI_VEC_DP", "Instructions on double-precision vectors"),
    define_preset("PAPI_REF_CYC", "Unhalted cycles of the constant reference clock"),
];

/// The generic events that are closest to a preset, as a hint where it is unsupported.
const NEAREST_EVENTS: [(&str, &str); 13] = [
    ("PAPI_BR_INS", "branches"),
    ("PAPI_BR_MSP", "branch-misses"),
    ("PAPI_L1_DCM", "L1-dcache-load-misses"),
    ("PAPI_L1_DCR", "L1-dcache-loads"),
    ("PAPI_L1_ICM", "L1-icache-load-misses"),
    ("PAPI_L1_LDM", "L1-dcache-load-misses"),
    ("PAPI_L1_STM", "L1-dcache-store-misses"),
    ("PAPI_L3_LDM", "LLC-load-misses"),
    ("PAPI_L3_TCA", "cache-references"),
    ("PAPI_L3_TCM", "cache-misses"),
    ("PAPI_RES_STL", "stalled-cycles-backend"),
    ("PAPI_TLB_DM", "dTLB-load-misses"),
    ("PAPI_TLB_IM", "iTLB-load-misses"),
];

impl Preset {
    /// Returns all presets. The index of each is its code in PAPI, without the bit that marks presets.
    pub fn list_all() -> &'static [Self] {
        &PRESETS
    }

    /// Returns the preset called `name`, ignoring case.
    pub fn find(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim()))
    }
}

/// Returns the weight of each input of a linear formula: its value when that input is 1 and the others are 0.
fn compute_weights(expansion: &Expansion) -> impl Iterator<Item = i16> {
    (0..expansion.inputs.len()).map(|input| {
        expansion.formula.evaluate(|other| Some(f64::from(other == input)), Nanos::ZERO).unwrap_or(0.0) as i16
    })
}

impl Catalog {
    /// Resolves `preset` on the core PMUs `pmus`, all of which must support it.
    pub(super) fn resolve_preset(&self, preset: &Preset, pmus: &[&Pmu]) -> Event {
        self.create_preset_event(preset, pmus).unwrap_or_else(Event::from_reason)
    }

    fn create_preset_event(&self, preset: &Preset, pmus: &[&Pmu]) -> Result<Event, Unavailable> {
        let results: Vec<_> = pmus.iter().map(|pmu| expand_formula(self, Some(pmu), preset.name)).collect();
        let get_weights = |index: usize| Some(compute_weights(results[index].as_ref().ok()?).collect::<Vec<_>>());
        // A task's counts on all core types are scaled together, which needs the same terms on each.
        if let Some(index) = (0..pmus.len()).find(|index| get_weights(*index).is_some())
            && (0..pmus.len()).any(|other| get_weights(other) != get_weights(index))
        {
            let reason = format!("the core types of this processor do not count {} alike", preset.name);
            let hint = format!("count it on one type, as in {}/{}/", pmus[index].name, preset.name);
            return Err(Unavailable::from_reason(reason).with_cure(hint));
        }
        let mut encodings = Vec::new();
        let mut usual_name = None;
        for result in results {
            let expansion =
                result.map_err(|reason| match NEAREST_EVENTS.iter().find(|(name, _)| *name == preset.name) {
                    Some((_, nearest)) => reason.with_cure(format!("count {nearest}:u, which differs from it")),
                    None => reason,
                })?;
            let is_derived = expansion.formula.0.len() > 1;
            for ((index, input), weight) in (0..).zip(&expansion.inputs).zip(compute_weights(&expansion)) {
                let mut encoding = input.core_encoding.clone().ok_or_else(explain_missing_pmu)?;
                encoding.term = is_derived.then_some(Term { index, weight });
                encodings.push(encoding);
                usual_name =
                    super::builtin::find_builtin(input.name).filter(|_| !is_derived).map(|builtin| builtin.names[0]);
            }
        }
        if encodings.is_empty() {
            return Err(explain_missing_pmu());
        }
        // There is no fallback, because MPERF cannot count user mode alone.
        Ok(Event { usual_name, ..Event::new(Kind::Perf(PerfEvent { encodings, ..PerfEvent::default() }), "", 1.0) })
    }
}

//! The calls that give one event's rate since their previous call on the same thread.

use crate::call::{require_pointer, run_for_status};
use crate::codes::Code;
use crate::counting::write_counts;
use crate::library;
use crate::set::Set;
use crate::status::{EMISC, ENOEVNT, Failure, Result, fail};
use crate::timers::read_clock_ns;
use rustix::time::ClockId;
use std::cell::RefCell;
use std::ffi::{c_int, c_longlong};

/// The counters of one kind of rate call.
struct RateCounter {
    codes: Vec<Code>,
    set: Set,
    /// The wall time and the CPU time at the previous call.
    times_ns: [c_longlong; 2],
}

thread_local! {
    static COUNTER: RefCell<Option<RateCounter>> = const { RefCell::new(None) };
}

fn with_counter<T>(action: impl FnOnce(&mut Option<RateCounter>) -> Result<T>) -> Result<T> {
    let result = COUNTER.try_with(|counter| counter.try_borrow_mut().ok().map(|mut counter| action(&mut counter)));
    result.ok().flatten().ok_or_else(|| Failure::new(EMISC, "the thread is exiting or in a signal handler"))?
}

fn read_times() -> [c_longlong; 2] {
    [ClockId::Monotonic, ClockId::ThreadCPUTime].map(read_clock_ns)
}

impl RateCounter {
    /// Starts counting `codes`. One that is listed twice is counted once.
    fn start(codes: &[Code]) -> Result<Self> {
        let mut set = Set::default();
        for code in codes {
            if !set.get_codes().contains(code) {
                set.add_event(*code)?;
            }
        }
        set.start()?;
        Ok(Self { codes: codes.to_vec(), set, times_ns: read_times() })
    }

    fn read(&mut self, counts: &mut [c_longlong]) -> Result<[f32; 2]> {
        let counted = self.set.get_codes().to_vec();
        let previous_ns = std::mem::replace(&mut self.times_ns, read_times());
        self.set.read_and_reset(|values| {
            let find_value = |code| values[counted.iter().position(|other| other == code)?];
            write_counts(&self.codes.iter().map(find_value).collect::<Vec<_>>(), counts)
        })?;
        Ok([0, 1].map(|index| (self.times_ns[index] - previous_ns[index]) as f32 / 1e9))
    }
}

/// Returns the counts of `codes` since the previous call, and stores the wall time and CPU time in `seconds`. A call
/// with other codes than the previous one starts counting, and gives zeros.
fn measure<const N: usize>(codes: [Code; N], seconds: [Option<&mut f32>; 2]) -> Result<([c_longlong; N], f32)> {
    let [real_seconds, cpu_seconds] = seconds;
    let real_seconds = require_pointer(real_seconds, "real_seconds")?;
    let cpu_seconds = require_pointer(cpu_seconds, "cpu_seconds")?;
    let mut counts = [0; N];
    [*real_seconds, *cpu_seconds] = with_counter(|counter| match counter {
        Some(counter) if counter.codes == codes => counter.read(&mut counts),
        _ => {
            *counter = None;
            *counter = Some(RateCounter::start(&codes)?);
            Ok([0.0; 2])
        }
    })?;
    Ok((counts, *cpu_seconds))
}

fn divide(count: c_longlong, divisor: f32) -> f32 {
    if divisor > 0.0 { count as f32 / divisor } else { 0.0 }
}

fn find_preset(name: &str) -> Result<Code> {
    library::init_library();
    Code::from_name(name)
}

/// Measures `code`, which must be one of `allowed_names`, in millions per second of CPU time.
fn measure_per_second(
    code: c_int,
    allowed_names: [&str; 3],
    seconds: [Option<&mut f32>; 2],
    count: Option<&mut c_longlong>,
    rate: Option<&mut f32>,
) -> c_int {
    run_for_status(|| {
        let count = require_pointer(count, "count")?;
        let rate = require_pointer(rate, "millions_per_second")?;
        let mut allowed = allowed_names.into_iter().flat_map(find_preset);
        let Some(code) = allowed.find(|allowed| allowed.to_int() == code) else {
            fail!(ENOEVNT, "code {code:#x} is not one of {}", allowed_names.join(", "))
        };
        let ([delta], cpu_seconds) = measure([code], seconds)?;
        *count = delta;
        *rate = divide(delta, cpu_seconds * 1e6);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_flips_rate(
    code: c_int,
    real_seconds: Option<&mut f32>,
    cpu_seconds: Option<&mut f32>,
    count: Option<&mut c_longlong>,
    rate: Option<&mut f32>,
) -> c_int {
    measure_per_second(code, ["PAPI_FP_INS", "PAPI_VEC_SP", "PAPI_VEC_DP"], [real_seconds, cpu_seconds], count, rate)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_flops_rate(
    code: c_int,
    real_seconds: Option<&mut f32>,
    cpu_seconds: Option<&mut f32>,
    count: Option<&mut c_longlong>,
    rate: Option<&mut f32>,
) -> c_int {
    measure_per_second(code, ["PAPI_FP_OPS", "PAPI_SP_OPS", "PAPI_DP_OPS"], [real_seconds, cpu_seconds], count, rate)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_ipc(
    real_seconds: Option<&mut f32>,
    cpu_seconds: Option<&mut f32>,
    instructions: Option<&mut c_longlong>,
    per_cycle: Option<&mut f32>,
) -> c_int {
    run_for_status(|| {
        let instructions = require_pointer(instructions, "instructions")?;
        let per_cycle = require_pointer(per_cycle, "per_cycle")?;
        let codes = [find_preset("PAPI_TOT_INS")?, find_preset("PAPI_TOT_CYC")?];
        let ([count, cycles], _) = measure(codes, [real_seconds, cpu_seconds])?;
        *instructions = count;
        *per_cycle = divide(count, cycles as f32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_epc(
    code: c_int,
    real_seconds: Option<&mut f32>,
    cpu_seconds: Option<&mut f32>,
    reference_cycles: Option<&mut c_longlong>,
    cycles: Option<&mut c_longlong>,
    count: Option<&mut c_longlong>,
    per_cycle: Option<&mut f32>,
) -> c_int {
    run_for_status(|| {
        let reference_cycles = require_pointer(reference_cycles, "reference_cycles")?;
        let cycles = require_pointer(cycles, "cycles")?;
        let count = require_pointer(count, "count")?;
        let per_cycle = require_pointer(per_cycle, "per_cycle")?;
        let cycles_code = find_preset("PAPI_TOT_CYC")?;
        let code = if code == 0 { find_preset("PAPI_TOT_INS")? } else { Code::from_int(code)? };
        let seconds = [real_seconds, cpu_seconds];
        let reference_code = find_preset("PAPI_REF_CYC")?;
        if reference_code.is_available_preset() {
            [*count, *cycles, *reference_cycles] = measure([code, cycles_code, reference_code], seconds)?.0;
        } else {
            [*count, *cycles] = measure([code, cycles_code], seconds)?.0;
            *reference_cycles = -1;
        }
        *per_cycle = divide(*count, *cycles as f32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_rate_stop() -> c_int {
    run_for_status(|| match with_counter(|counter| Ok(counter.take()))? {
        Some(_) => Ok(()),
        None => fail!(ENOEVNT, "this thread is not measuring a rate"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The public calls need a PMU, so this measures software events in the same way.
    #[test]
    fn each_call_gives_the_change_since_the_previous_one() {
        let codes = ["perf::CONTEXT-SWITCHES", "duration_time", "perf::CONTEXT-SWITCHES"];
        let codes = codes.map(|name| find_preset(name).ok().unwrap());
        let measure_after_sleeps = |sleep_count| {
            for _ in 0..sleep_count {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            let mut seconds = [-1.0; 2];
            let (counts, _) = measure(codes, seconds.each_mut().map(Some)).ok().unwrap();
            (counts, seconds)
        };
        assert_eq!(measure_after_sleeps(0), ([0; 3], [0.0; 2]));
        let ([switches, duration_ns, same_switches], [real_seconds, cpu_seconds]) = measure_after_sleeps(30);
        assert!(switches >= 15 && switches == same_switches, "{switches} and {same_switches} switches");
        assert!(duration_ns >= 59_000_000 && real_seconds >= 0.059, "{duration_ns} ns, {real_seconds} s");
        assert!(cpu_seconds < real_seconds, "{cpu_seconds} s of {real_seconds} s");
        assert!(measure_after_sleeps(0).0[0] < 15);
    }
}

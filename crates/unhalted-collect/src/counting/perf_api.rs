//! The kernel interface of hardware counting. Unit tests replace it with a simulation, since few machines have a PMU.

#[cfg(test)]
pub use super::fake_kernel::{CounterGroup, counted_loop, run_on_cpus};
#[cfg(not(test))]
pub use unhalted_sys::{cpu::counted_loop, perf::CounterGroup};

/// Runs `trial` on a new thread, pinned in turn to a few of the CPUs that `is_usable`, until it returns a value.
/// Returns `None` if it never does, or if the affinity mask excludes them all.
#[cfg(not(test))]
pub fn run_on_cpus<T: Send>(
    is_usable: impl Fn(u32) -> bool + Sync,
    trial: impl Fn(u32) -> Option<T> + Sync,
) -> Option<T> {
    use unhalted_sys::affinity;
    const MAX_CPUS: usize = 4;
    let run = || {
        let usable_cpus = affinity::get_allowed_cpus().ok()?.into_iter().filter(|cpu| is_usable(*cpu));
        usable_cpus.take(MAX_CPUS).find_map(|cpu| affinity::set_affinity([cpu]).ok().and_then(|()| trial(cpu)))
    };
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, run).ok()?.join().ok()?)
}

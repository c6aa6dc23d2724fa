//! Names the sources of interrupts, and turns the probe's running totals for each into the time within a chunk.

use crate::root::Root;
use crate::sources::stream::Stream;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::ChunkBuilder;
use unhalted_model::{InterruptTime, Nanos, TimeRange, Waker};
use unhalted_sys::bpf::InterruptSource;

/// As in `/proc/softirqs`, by number.
const SOFTIRQ_NAMES: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];
/// From `arch/x86/include/asm/irq_vectors.h`, with the names of their tracepoints.
const VECTOR_NAMES: [(u32, &str); 10] = [
    (0xec, "local_timer"),
    (0xf4, "deferred_error_apic"),
    (0xf6, "irq_work"),
    (0xf7, "x86_platform_ipi"),
    (0xf9, "threshold_apic"),
    (0xfa, "thermal_apic"),
    (0xfb, "call_function_single"),
    (0xfc, "call_function"),
    (0xfe, "error_apic"),
    (0xff, "spurious_apic"),
];

pub struct Interrupts {
    root: Root,
    names: FxHashMap<InterruptSource, Arc<str>>,
    /// By CPU and source, at the end of the last chunk.
    totals_ns: FxHashMap<(u32, InterruptSource), u64>,
}

fn read_name(root: &Root, source: InterruptSource) -> String {
    match source {
        InterruptSource::Softirq(number) => {
            SOFTIRQ_NAMES.get(number as usize).map_or_else(|| format!("softirq {number}"), |name| name.to_string())
        }
        InterruptSource::SentPackets => "NET_RX".into(),
        InterruptSource::Timer | InterruptSource::Other => "other".into(),
        InterruptSource::Vector(vector) => {
            let entry = VECTOR_NAMES.iter().find(|(number, _)| *number == vector);
            entry.map_or_else(|| format!("vector {vector}"), |(_, name)| name.to_string())
        }
        InterruptSource::Irq(number) => {
            let actions = root.read_text(&format!("sys/kernel/irq/{number}/actions")).unwrap_or_default();
            if actions.trim().is_empty() { format!("IRQ {number}") } else { actions.trim().into() }
        }
    }
}

impl Interrupts {
    pub fn new(root: &Root) -> Self {
        Self { root: root.clone(), names: FxHashMap::default(), totals_ns: FxHashMap::default() }
    }

    fn get_name(&mut self, source: InterruptSource) -> Arc<str> {
        self.names.entry(source).or_insert_with(|| read_name(&self.root, source).into()).clone()
    }

    pub fn resolve_waker(&mut self, source: InterruptSource) -> Waker {
        let name = self.get_name(source);
        if source == InterruptSource::Timer || &*name == "TIMER" { Waker::Timer } else { Waker::Interrupt(name) }
    }

    /// Adds the time since the last call to `builder`, for the CPUs that `is_recorded` selects.
    pub fn poll(
        &mut self,
        stream: &Stream,
        builder: &mut ChunkBuilder,
        chunk_time: TimeRange,
        is_recorded: impl Fn(u32) -> bool,
    ) {
        let Some(probe) = stream.get_probe() else { return };
        for (index, cpu) in stream.iter_cpus().enumerate().filter(|(_, cpu)| is_recorded(*cpu)) {
            for (source, total_ns) in probe.iter_interrupt_totals(index) {
                let time = Nanos(total_ns) - Nanos(self.totals_ns.insert((cpu, source), total_ns).unwrap_or(0));
                if time > Nanos::ZERO {
                    let is_for_sender = source == InterruptSource::SentPackets;
                    builder.add_interrupt_time(
                        chunk_time,
                        InterruptTime { cpu, name: self.get_name(source), is_for_sender, time },
                    );
                }
            }
        }
    }
}

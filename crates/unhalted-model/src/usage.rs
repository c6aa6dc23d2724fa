//! How a range of CPU time was spent.

use crate::{Hardware, Nanos};

/// How one CPU, or several together, spent an interval. `busy`, `steal` and `idle` add up to `span`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The interval's length, times the number of CPUs. Never zero.
    pub span: Nanos,
    /// Running tasks or interrupts.
    pub busy: Nanos,
    /// Taken by the hypervisor. Where it is unknown, it is included in `busy` and `idle`.
    pub steal: Option<Nanos>,
    /// No runnable task, which includes waiting for I/O.
    pub idle: Nanos,
    /// The part of `busy` in user mode or a guest.
    pub user: Option<Nanos>,
    /// The part of `busy` in the kernel, on behalf of a task.
    pub system: Option<Nanos>,
    /// The part of `busy` in interrupts and softirqs.
    pub irq: Option<Nanos>,
    /// The busy time within the busiest millisecond of any one CPU.
    pub peak: Option<Nanos>,
    /// The hardware counter values, where they can be read.
    pub hardware: Option<Hardware>,
}

impl Usage {
    /// The length of the window that [`Self::peak`] is measured in.
    pub const PEAK_WINDOW: Nanos = Nanos::from_millis(1);

    /// Creates a usage, clamping `steal` to `span`, `busy` to the remainder, and `irq` to `busy`.
    #[doc(hidden)]
    pub fn new(span: Nanos, steal: Option<Nanos>, busy: Nanos, irq: Option<Nanos>) -> Self {
        let steal = steal.map(|steal| steal.min(span));
        let available = span - steal.unwrap_or_default();
        let busy = busy.min(available);
        Self { span, busy, steal, idle: available - busy, irq: irq.map(|irq| irq.min(busy)), ..Self::default() }
    }

    /// Returns the busy time outside interrupts.
    pub fn in_tasks(&self) -> Nanos {
        self.busy - self.irq.unwrap_or_default()
    }

    /// Returns the busy time that is not attributed to user mode, the kernel or interrupts.
    pub fn unsplit(&self) -> Nanos {
        self.in_tasks() - self.user.unwrap_or_default() - self.system.unwrap_or_default()
    }

    /// Splits the task time into `user` and system time.
    #[doc(hidden)]
    pub fn with_user(self, user: Option<Nanos>) -> Self {
        let tasks = self.in_tasks();
        let user = user.or((tasks == Nanos::ZERO).then_some(Nanos::ZERO)).map(|user| user.min(tasks));
        Self { user, system: user.map(|user| tasks - user), ..self }
    }

    /// Adds the usage of `other`. If only one operand is split by mode, the other's busy time counts as unsplit.
    pub fn combined(self, other: Self) -> Self {
        let add_known = |a: Option<Nanos>, b: Option<Nanos>| a.zip(b).map(|(a, b)| a + b).or(a).or(b);
        let steal = self.steal.zip(other.steal).map(|(a, b)| a + b);
        let span = self.span + other.span;
        let busy = self.busy + other.busy;
        Self {
            span,
            busy,
            steal,
            idle: span - busy - steal.unwrap_or_default(),
            user: add_known(self.user, other.user),
            system: add_known(self.system, other.system),
            irq: add_known(self.irq, other.irq),
            hardware: self.hardware.zip(other.hardware).map(|(a, b)| a.combine(b)).or(self.hardware).or(other.hardware),
            peak: match self.peak.max(other.peak) {
                full @ Some(Self::PEAK_WINDOW) => full,
                highest => self.peak.and(other.peak).and(highest),
            },
        }
    }
}

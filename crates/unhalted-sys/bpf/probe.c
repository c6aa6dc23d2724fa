// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Writes a record at each context switch, and times interrupts, in memory that the reader maps.
//
// Tracepoints: sched_switch, irq_handler_entry and _exit, softirq_entry and _exit, and on x86 the interrupt vectors.
// For a recording also sched_waking, sched_wakeup_new, sched_migrate_task, hrtimer_expire_entry and _exit, netif_rx,
// and before Linux 6.18 sched_wakeup.
// Each CPU has running totals of task, interrupt and steal time under a sequence lock, and a ring of records.
// `cargo xtask probe` rebuilds the object.

#include "counters.h"
#include "segments.h"
#include "throttling.h"

SEC("tp_btf/sched_switch") int on_switch(void **args) {
    struct cpu *cpu = get_watched_cpu();
    if (!cpu && !config.has_history)
        return 0;
    u64 now = ktime_get_ns();
    u32 next = FIELD(u32, args[2], task_pid);
    enum state state = STATE_UNKNOWN;
    struct arrival arrival = {};
    if (config.has_history) {
        // A preempted task is runnable, whatever state it was about to sleep in.
        state = args[0] ? STATE_PREEMPTED : get_state(args[1]);
        store_switch_out(args[1], state, now);
        arrival = describe_switch_in(args[2], next, now);
    }
    if (!cpu)
        return 0;
    // PREEMPT_RT switches inside softirqs; the next task must not inherit the stopwatch.
    if (is_running(cpu->hard | cpu->soft)) {
        SHARED(cpu->hard) = stop_stopwatch(cpu->hard, now);
        SHARED(cpu->soft) = stop_stopwatch(cpu->soft, now);
        cpu->hard_source = cpu->soft_source = cpu->is_in_timer = 0;
    }
    // A task can leave a throttled queue, as for a fatal signal. Its wait then ends before the throttling does.
    if (config.has_throttling && cpu->has_throttles)
        end_throttles(cpu, now, FIELD(u32, FIELD(void *, args[2], task_cfs_rq), cfs_rq_throttle_count) != 0);
    end_segment(cpu, now, args[1], state, next, arrival);
    if (config.has_throttling)
        start_throttle(args[1]);
    sample_counters(args, cpu, now, !next);
    return 0;
}

// Since Linux 6.18, a task is throttled only on its return to user space, and so always with a switch.
SEC("tp_btf/sched_wakeup") int on_wakeup(void **args) {
    start_throttle(args[0]);
    return 0;
}

SEC("tp_btf/sched_waking") int on_waking(void **args) {
    u32 tid = FIELD(u32, args[0], task_pid);
    struct thread *thread = get_thread(tid);
    if (!thread)
        return 0;
    // An unused entry shows that the thread has not run since the probe started, which a time of 1 stands for.
    if (thread->tid != tid)
        *thread = (struct thread){.tid = tid,
                                  .delay = get_run_delay(args[0]),
                                  .switch_out = thread->tid ? 0 : 1 << STATE_BITS,
                                  .cpu = NO_CPU};
    thread->wake_time = ktime_get_ns();
    thread->wakeup = get_waker() | (get_state(args[0]) == STATE_BLOCKED ? STATE_BLOCKED : STATE_SLEEPING) << TYPE_SHIFT;
    return 0;
}

SEC("tp_btf/sched_wakeup_new") int on_wakeup_new(void **args) {
    u32 tid = FIELD(u32, args[0], task_pid);
    struct thread *thread = get_thread(tid);
    if (thread)
        *thread = (struct thread){
            .tid = tid, .wake_time = ktime_get_ns(), .wakeup = get_waker() | STATE_NEW << TYPE_SHIFT, .cpu = NO_CPU};
    return 0;
}

SEC("tp_btf/sched_migrate_task") int on_migrate(u64 *args) {
    u32 tid = FIELD(u32, args[0], task_pid); // NOLINT(performance-no-int-to-ptr)
    struct thread *thread = get_thread(tid);
    if (thread && thread->tid == tid && thread->cpu != (unsigned short)args[1]) {
        thread->previous_cpu = thread->cpu;
        thread->cpu = args[1];
    }
    return 0;
}

INLINE int enter_hard_interrupt(void *context, u32 source) {
    struct cpu *cpu = get_watched_cpu();
    if (cpu && config.has_history)
        cpu->hard_source = source;
    if (!cpu || is_running(cpu->hard | cpu->soft)) // nested: already being timed
        return 0;
    u64 now = ktime_get_ns();
    // Ends a long sleep here, so that the work that follows is not spread over it.
    if (!cpu->running)
        write_checkpoint(cpu, now);
    SHARED(cpu->hard) = start_stopwatch(cpu->hard, now);
    if (config.has_history)
        cpu->hard_start = now;
    sample_counters(context, cpu, now, 0);
    return 0;
}

SEC("raw_tp/irq_entry") int on_irq_entry(u64 *args) {
    return enter_hard_interrupt(args, (SOURCE_IRQ + args[0]) & (WAKER_IS_SOURCE - 1));
}

SEC("raw_tp/vector_entry") int on_vector_entry(u64 *args) {
    return enter_hard_interrupt(args, SOURCE_VECTOR + (unsigned char)args[0]);
}

SEC("raw_tp/hard_exit") int on_hard_exit(void) {
    struct cpu *cpu = get_watched_cpu();
    if (!cpu)
        return 0;
    u64 now = ktime_get_ns();
    if (config.has_history) {
        if (is_running(cpu->hard))
            add_source_time(cpu->hard_source ? cpu->hard_source : SOURCE_OTHER, now - cpu->hard_start);
        cpu->hard_source = 0;
    }
    SHARED(cpu->hard) = stop_stopwatch(cpu->hard, now);
    if (config.has_throttling && cpu->has_throttles)
        end_throttles(cpu, now, 0);
    write_checkpoint(cpu, now);
    return 0;
}

// The softirq hooks run with interrupts on, so they touch their own stopwatch and source and nothing else.
SEC("raw_tp/soft_entry") int on_soft_entry(u64 *args) {
    enum { NET_RX_SOFTIRQ = 3, MAX_SOFTIRQ = 14 };
    struct cpu *cpu = get_watched_cpu();
    if (!cpu || is_running(cpu->soft))
        return 0;
    u64 soft = cpu->soft, hard = SHARED(cpu->hard), now = ktime_get_ns();
    SHARED(cpu->soft) = start_stopwatch(soft, now);
    // A hard interrupt got in before the store and was timed as such: start after it.
    if (SHARED(cpu->hard) != hard) {
        now = ktime_get_ns();
        SHARED(cpu->soft) = start_stopwatch(soft, now);
    }
    if (config.has_history) {
        u32 number = args[0] < MAX_SOFTIRQ ? args[0] : MAX_SOFTIRQ;
        cpu->soft_source = number == NET_RX_SOFTIRQ && cpu->sender ? SOURCE_SENT_PACKETS : SOURCE_SOFTIRQ + number;
        cpu->soft_start = now;
    }
    return 0;
}

SEC("raw_tp/soft_exit") int on_soft_exit(void) {
    struct cpu *cpu = get_watched_cpu();
    if (!cpu)
        return 0;
    u64 now = ktime_get_ns();
    SHARED(cpu->soft) = stop_stopwatch(cpu->soft, now);
    if (config.has_history && cpu->soft_source) {
        add_source_time(cpu->soft_source, now - cpu->soft_start);
        if (cpu->soft_source == SOURCE_SENT_PACKETS)
            cpu->sender = 0;
        cpu->soft_source = 0;
    }
    return 0;
}

// Some timer interrupts, such as Hyper-V's, have no tracepoint, so the expiry itself is marked.
INLINE int set_in_timer(u32 is_in_timer) {
    struct cpu *cpu = get_watched_cpu();
    if (cpu)
        cpu->is_in_timer = is_in_timer;
    return 0;
}

SEC("raw_tp/timer_entry") int on_timer_entry(void) { return set_in_timer(1); }

SEC("raw_tp/timer_exit") int on_timer_exit(void) { return set_in_timer(0); }

// Loopback and veth devices pass a packet to NET_RX here, which then runs before the sender continues.
SEC("raw_tp/netif_rx") int on_packet(void) {
    struct cpu *cpu = get_watched_cpu();
    if (cpu && !cpu->hard_source && !cpu->soft_source)
        cpu->sender = FIELD(u32, get_current_task_btf(), task_pid);
    return 0;
}

// The kernel lets only GPL-compatible programs read its structs.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

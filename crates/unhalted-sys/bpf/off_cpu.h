// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Tracks why each thread is off its CPU, and who wakes it.

#pragma once

#include "cpu.h"
#include "task.h"

INLINE struct thread *get_thread(u32 tid) {
    u32 index = tid & (THREAD_COUNT - 1);
    return tid ? map_lookup_elem(&threads, &index) : 0;
}

// Returns 1 plus the index in `channels` of the function in which `task` has slept, or 0 if that is unknown.
INLINE u64 intern_wait_channel(void *task) {
    static const char format[] = "%ps";
    u64 address = 0;
    // The kernel omits the scheduler's own frames from the stack of a task that is not running.
    if (get_task_stack(task, &address, sizeof(address), 0) <= 0)
        return 0;
    for (u32 probe = 0; probe < MAX_PROBES; probe++) {
        u32 index = (u32)((address * 0x9e3779b97f4a7c15ULL >> 40) + probe) & (CHANNEL_COUNT - 1);
        struct channel *channel = map_lookup_elem(&channels, &index);
        if (!channel)
            break;
        if (!channel->address && !__sync_val_compare_and_swap(&channel->address, 0, address))
            format_string(channel->name, sizeof(channel->name), format, &address, sizeof(address));
        if (channel->address == address)
            return index + 1;
    }
    return 0;
}

// The records that follow a segment's at a context switch. A tag of 0 omits one.
struct arrival {
    union slot switch_in, migration;
};

// Divides the time that `task` was off a CPU into its sleep and its wait. The wait is the kernel's run delay, limited
// to the time since the wakeup, because some kernels count a sleep as a wait if the task migrates before it is
// dequeued.
INLINE struct arrival describe_switch_in(void *task, u32 tid, u64 now) {
    struct arrival arrival = {};
    struct thread *thread = get_thread(tid);
    if (!thread)
        return arrival;
    u64 queued = 0, wait = 0, sleep = 0, state = STATE_UNKNOWN, waker = 0, channel = 0;
    if (config.has_run_delay && FIELD(u64, task, task_last_queued)) {
        void *rq = FIELD(void *, FIELD(void *, task, task_cfs_rq), cfs_rq_rq);
        long long elapsed = (long long)(FIELD(u64, rq, rq_clock) - FIELD(u64, task, task_last_queued));
        wait = queued = elapsed > 0 ? elapsed : 0;
    }
    if (thread->tid == tid) {
        u64 out_time = thread->switch_out >> STATE_BITS, ready_time = out_time;
        u64 migrated = (u64)(get_run_delay(task) - thread->delay) << WAIT_SHIFT;
        state = thread->switch_out & ((1 << STATE_BITS) - 1);
        if (state != STATE_PREEMPTED && thread->wakeup) {
            state = thread->wakeup >> TYPE_SHIFT;
            waker = thread->wakeup & ((1 << TYPE_SHIFT) - 1);
            // A task can be woken just before it has left its CPU.
            ready_time = thread->wake_time > out_time ? thread->wake_time : out_time;
        }
        thread->wakeup = 0;
        u64 max_wait = now > ready_time ? now - ready_time : 0;
        wait += migrated;
        if (wait > max_wait || state == STATE_PREEMPTED || (!config.has_run_delay && waker))
            wait = max_wait;
        if (migrated && wait >= queued + MIN_MIGRATED_WAIT_NS)
            arrival.migration =
                (union slot){.header = {wait - queued, RECORD_MIGRATION << TYPE_SHIFT, thread->previous_cpu}};
        if (out_time && now > out_time)
            sleep = now - out_time - (wait >> WAIT_SHIFT << WAIT_SHIFT);
        if (sleep >= MIN_CHANNEL_SLEEP_NS && config.has_wait_channels)
            channel = intern_wait_channel(task);
    }
    sleep = sleep >> CHANNEL_SHIFT ? (1ULL << CHANNEL_SHIFT) - 1 : sleep;
    arrival.switch_in.switch_in.sleep = sleep | channel << CHANNEL_SHIFT | state << STATE_SHIFT;
    arrival.switch_in.switch_in.tag = (u32)waker | RECORD_SWITCH_IN << TYPE_SHIFT;
    arrival.switch_in.switch_in.wait = wait >> WAIT_SHIFT >> 32 ? ~0U : (u32)(wait >> WAIT_SHIFT);
    return arrival;
}

INLINE void store_switch_out(void *task, enum state state, u64 now) {
    u32 tid = FIELD(u32, task, task_pid);
    struct thread *thread = get_thread(tid);
    if (!thread)
        return;
    if (thread->tid != tid)
        *thread = (struct thread){.tid = tid};
    thread->delay = get_run_delay(task);
    thread->switch_out = now << STATE_BITS | state;
    thread->cpu = get_smp_processor_id();
}

// A wakeup from an interrupt belongs to the interrupt, and not to the task that it has interrupted.
INLINE u32 get_waker(void) {
    struct cpu *cpu = get_watched_cpu();
    if (!cpu)
        return 0;
    u32 source = cpu->is_in_timer ? SOURCE_TIMER : cpu->hard_source ? cpu->hard_source : cpu->soft_source;
    if (source == SOURCE_SENT_PACKETS)
        return cpu->sender;
    u32 tid = source ? 0 : FIELD(u32, get_current_task_btf(), task_pid);
    return tid ? tid : WAKER_IS_SOURCE | (source ? source : SOURCE_OTHER);
}

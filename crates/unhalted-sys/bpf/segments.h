// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Ends segments, and writes their records to a CPU's ring.

#pragma once

#include "off_cpu.h"

INLINE void put_slot(struct cpu *cpu, union slot value) {
    u32 index = (u32)(cpu->ring_start + (cpu->head++ & (config.ring_slots - 1)));
    union slot *slot = map_lookup_elem(&records, &index);
    if (slot)
        *slot = value;
}

INLINE void put_header(struct cpu *cpu, enum record_type type, u32 tid, enum state state) {
    put_slot(cpu, (union slot){.header = {cpu->totals.time, tid | type << TYPE_SHIFT | (u32)cpu->loss, state}});
}

INLINE void put_totals(struct cpu *cpu, u64 process_start) {
    put_slot(cpu, (union slot){.interrupts = {cpu->totals.steal, cpu->totals.irq}});
    put_slot(cpu, (union slot){.task_totals = {cpu->totals.task, process_start}});
}

INLINE union slot read_name(void *task) {
    return (union slot){.name = {FIELD(u64, task, task_comm), FIELD(u64, (char *)task + 8, task_comm)}};
}

INLINE void write_identity_record(struct cpu *cpu, void *task, u32 tid, enum state state) {
    void *leader = FIELD(void *, task, task_leader);
    u32 pid = FIELD(u32, task, task_tgid);
    // The last thread of a process can outlive its leader's task_struct by a moment.
    int has_leader = FIELD(u32, leader, task_tgid) == pid;
    int needs_leader_name = has_leader && pid != tid;
    put_header(cpu, needs_leader_name ? RECORD_SEGMENT_WITH_LEADER_NAME : RECORD_SEGMENT_WITH_IDENTITY, tid, state);
    put_totals(cpu, has_leader ? FIELD(u64, leader, task_start) : 0);
    if (config.pid_ns_inode)
        pid = has_leader ? get_namespace_pid(leader) : 0;
    u32 parent = 0;
    if (config.has_history) {
        enum { PF_KTHREAD = 0x200000 };
        parent = FIELD(u32, FIELD(void *, task, task_parent), task_pid) | (get_priority(task) + 1) << PRIORITY_SHIFT;
        parent |= FIELD(u32, task, task_flags) & PF_KTHREAD ? KERNEL_THREAD : 0;
    }
    put_slot(cpu, (union slot){.ids = {pid, parent, get_cgroup_ids(task)}});
    put_slot(cpu, read_name(task));
    if (needs_leader_name)
        put_slot(cpu, read_name(leader));
}

INLINE void write_segment_record(struct cpu *cpu, void *task, u32 tid, enum state state, int have_totals_changed) {
    // After a loss the segment belongs to no single task.
    if (tid && !cpu->loss) {
        union slot comm = read_name(task);
        u64 hash = ((comm.name[0] * 0x9e3779b97f4a7c15ULL) ^ comm.name[1]) * 0xff51afd7ed558ccdULL;
        hash ^= (cpu->totals.time & ~RESEND_MASK) | tid;
        u64 *sent_hash = &cpu->sent_task_hashes[tid & (SENT_TASK_COUNT - 1)];
        if (*sent_hash != hash) {
            *sent_hash = hash;
            write_identity_record(cpu, task, tid, state);
            return;
        }
    }
    put_header(cpu, have_totals_changed ? RECORD_SEGMENT_WITH_TOTALS : RECORD_SEGMENT, tid, state);
    if (have_totals_changed)
        put_totals(cpu, 0);
}

// Closes the segment in which `task`, the current one, ran, and opens one for `next`.
INLINE void end_segment(struct cpu *cpu, u64 now, void *task, enum state state, u32 next, struct arrival arrival) {
    if (cpu->seq & 1) // an NMI handler has interrupted this very function
        return;
    increment_seq(cpu);

    u32 tid = FIELD(u32, task, task_pid);
    struct totals last = cpu->totals;
    struct totals totals = {now, 0, (cpu->hard + stop_stopwatch(cpu->soft, now)) >> 1, last.task};
    if (config.has_steal)
        totals.steal = FIELD(u64, FIELD(void *, FIELD(void *, task, task_cfs_rq), cfs_rq_rq), rq_steal);
    int have_totals_changed = cpu->loss || !cpu->head || totals.steal != last.steal || totals.irq != last.irq;
    if (!last.steal) // the first reading is the baseline
        last.steal = totals.steal;
    if (tid)
        totals.task += (now - last.time) - (totals.steal - last.steal) - (totals.irq - last.irq);
    cpu->totals = totals;
    cpu->running = next;

    u64 head = cpu->head;
    int has_capacity = head + MAX_SWITCH_SLOTS <= SHARED(cpu->limit);
    if (has_capacity) {
        write_segment_record(cpu, task, tid, state, have_totals_changed);
        if (arrival.switch_in.header.tag)
            put_slot(cpu, arrival.switch_in);
        if (arrival.migration.header.tag)
            put_slot(cpu, arrival.migration);
    }
    cpu->loss = has_capacity ? 0 : AFTER_LOSS;
    increment_seq(cpu);

    u64 wake_at_task = config.has_history ? SHARED(cpu->wake_at_task) : 0;
    if (head >= SHARED(cpu->wake_at) || (wake_at_task && (long long)(totals.task - wake_at_task) >= 0)) {
        SHARED(cpu->wake_at) = ~0ULL; // once, until the reader has drained the ring
        SHARED(cpu->wake_at_task) = 0;
        ringbuf_output(&wakeup_ring, &tid, sizeof(tid), FORCE_WAKEUP);
    }
}

// A CPU that spins or only takes interrupts hardly switches: these checkpoints locate its steal and interrupt time.
INLINE void write_checkpoint(struct cpu *cpu, u64 now) {
    if (now - cpu->totals.time >= config.checkpoint_ns || !cpu->seq) {
        void *task = get_current_task_btf();
        end_segment(cpu, now, task, STATE_UNKNOWN, FIELD(u32, task, task_pid), (struct arrival){});
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Times the throttling of cgroups on each CPU.

#pragma once

#include "segments.h"

// Returns how many cgroups, from that of `cfs_rq` upwards, are throttled on its CPU.
INLINE u32 read_throttle_count(u64 cfs_rq) { return read_kernel(cfs_rq + config.cfs_rq_throttle_count, sizeof(u32)); }

// Returns the lowest run queue from that of `task` upwards whose own quota has run out, or 0.
INLINE u64 find_throttled_queue(void *task) {
    u64 cfs_rq = read_pointer((u64)task, config.task_cfs_rq),
        entity = read_pointer((u64)task, config.task_parent_entity);
    u32 count = read_throttle_count(cfs_rq);
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && entity; depth++) {
        u64 parent = read_pointer(entity, config.entity_cfs_rq);
        if (read_throttle_count(parent) < count)
            return cfs_rq;
        cfs_rq = parent;
        entity = read_pointer(entity, config.entity_parent);
    }
    return 0;
}

// Throttling has no tracepoint, so it starts when a task is seen in a throttled queue. The caller holds the lock of the
// task's CPU, which need not be the current one.
INLINE void start_throttle(void *task) {
    void *own_queue = FIELD(void *, task, task_cfs_rq);
    if (!FIELD(u32, own_queue, cfs_rq_throttle_count))
        return;
    u32 number = FIELD(u32, FIELD(void *, own_queue, cfs_rq_rq), rq_cpu);
    struct cpu *cpu = map_lookup_elem(&cpus, &number);
    struct throttle *entries = map_lookup_elem(&throttles, &number), *unused = 0;
    u64 cfs_rq = find_throttled_queue(task);
    if (!cpu || !cpu->watched || !entries || !cfs_rq)
        return;
    for (int index = 0; index < THROTTLES_PER_CPU; index++) {
        if (entries[index].cfs_rq == cfs_rq)
            return;
        if (!entries[index].cfs_rq)
            unused = &entries[index];
    }
    if (!unused)
        return;
    u64 cgroup = read_pointer(read_pointer(cfs_rq, config.cfs_rq_group), config.group_cgroup);
    unused->cgroup = read_pointer(read_pointer(cgroup, config.cgroup_node), config.node_id);
    unused->start = ktime_get_ns();
    __sync_lock_test_and_set(&unused->cfs_rq, cfs_rq);
    SHARED(cpu->has_throttles) = 1;
}

// Writes a record for each throttling of this CPU that has ended. That happens in an interrupt, or just before a
// switch.
// With `is_partial`, the others get a record for their time so far.
INLINE void end_throttles(struct cpu *cpu, u64 now, int is_partial) {
    u32 number = get_smp_processor_id();
    struct throttle *entries = map_lookup_elem(&throttles, &number);
    if (!entries || !cpu->seq || cpu->seq & 1)
        return;
    __sync_lock_test_and_set(&cpu->has_throttles, 0);
    for (int index = 0; index < THROTTLES_PER_CPU; index++) {
        struct throttle entry = entries[index];
        if (!entry.cfs_rq)
            continue;
        // The queue of a removed cgroup has been freed, and then no longer refers to this CPU.
        u32 queue_cpu = read_kernel(read_pointer(entry.cfs_rq, config.cfs_rq_rq) + config.rq_cpu, sizeof(u32));
        if (read_throttle_count(entry.cfs_rq) && queue_cpu == number) {
            SHARED(cpu->has_throttles) = 1;
            if (!is_partial)
                continue;
            entries[index].start = now;
        } else {
            entries[index].cfs_rq = 0;
        }
        if (cpu->head + 2 <= SHARED(cpu->limit) && now > entry.start) {
            increment_seq(cpu);
            put_slot(cpu, (union slot){.header = {now, RECORD_THROTTLE << TYPE_SHIFT, number}});
            put_slot(cpu, (union slot){.throttle = {now - entry.start, entry.cgroup}});
            increment_seq(cpu);
        }
    }
}

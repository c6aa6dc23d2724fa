// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Reads a task's properties from the kernel's structs.

#pragma once

#include "layout.h"

INLINE u32 get_cgroup_id(void *cgroup) { return (u32)FIELD(u64, FIELD(void *, cgroup, cgroup_node), node_id); }

// Reads `size` bytes at an address that the verifier cannot type. Returns 0 if the address is invalid.
INLINE u64 read_kernel(u64 address, u32 size) {
    union {
        u64 wide;
        u32 narrow;
    } value = {0};
    probe_read_kernel(&value, size, (void *)address); // NOLINT(performance-no-int-to-ptr)
    return size == sizeof(u32) ? value.narrow : value.wide;
}

// Returns the pid of `leader` in the configured namespace, or 0 if it is outside or already reaped. A task has a pid in
// its own namespace and in every ancestor, whereas get_ns_current_pid_tgid matches only its own.
INLINE u32 get_namespace_pid(void *leader) {
    u64 pid = read_kernel((u64)leader + config.task_thread_pid, sizeof(u64));
    u64 level_count = read_kernel(pid + config.pid_level, sizeof(u32));
    for (u64 level = 1; level <= MAX_PID_NS_LEVEL && level <= level_count; level++) {
        u64 upid = pid + config.pid_numbers + level * config.upid_size;
        u64 namespace = read_kernel(upid + config.upid_namespace, sizeof(u64));
        if (read_kernel(namespace + config.namespace_inode, sizeof(u32)) == config.pid_ns_inode)
            return read_kernel(upid + config.upid_number, sizeof(u32));
    }
    return 0;
}

INLINE u64 get_cgroup_ids(void *task) {
    if (!config.has_cgroups)
        return 0;
    void *cgroups = FIELD(void *, task, task_cgroups);
    u64 ids = get_cgroup_id(FIELD(void *, cgroups, cgroups_unified));
    if (config.has_cpu_cgroup)
        ids |= (u64)get_cgroup_id(FIELD(void *, FIELD(void *, cgroups, cgroups_cpu), css_cgroup)) << 32;
    return ids;
}

// Returns its nice value plus 21; 0 for the real-time and deadline policies, and 41 for SCHED_IDLE.
INLINE u32 get_priority(void *task) {
    enum { SCHED_FIFO = 1, SCHED_RR = 2, SCHED_IDLE = 5, SCHED_DEADLINE = 6, MAX_RT_PRIO = 100 };
    u32 policy = FIELD(u32, task, task_policy);
    if (policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE)
        return 0;
    return policy == SCHED_IDLE ? 41 : FIELD(u32, task, task_static_priority) - MAX_RT_PRIO + 1;
}

INLINE enum state get_state(void *task) {
    enum { TASK_UNINTERRUPTIBLE = 2, TASK_DEAD = 0x80, TASK_NOLOAD = 0x400 };
    u32 state = FIELD(u32, task, task_state);
    if (!state)
        return STATE_PREEMPTED;
    if (state & TASK_DEAD)
        return STATE_EXITED;
    // An idle kernel thread sleeps uninterruptibly too, but adds no load.
    return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE ? STATE_BLOCKED : STATE_SLEEPING;
}

INLINE u32 get_run_delay(void *task) {
    return config.has_run_delay ? (u32)(FIELD(u64, task, task_delay) >> WAIT_SHIFT) : 0;
}

INLINE u64 read_pointer(u64 base, u32 offset) { return read_kernel(base + offset, sizeof(u64)); }

// SPDX-License-Identifier: MIT OR Apache-2.0
//
// The configuration, the records and the maps. src/bpf/layout.rs mirrors the structs.

#pragma once

#include "helpers.h"

// Set by the loader and frozen, so the verifier treats each field as a constant and drops dead branches.
const volatile struct config {
    u32 pid_ns_inode; // 0: report the host's pids
    u32 ring_slots;   // a power of two
    u32 checkpoint_ns;
    u32 weak_order; // stores need barriers on this architecture
    u32 has_steal, has_cgroups, has_cpu_cgroup;
    u32 has_history; // records also say whose child a task is, and why it was off its CPU
    u32 has_run_delay, has_wait_channels, has_throttling;
    // Byte offsets in this kernel's structs.
    u32 task_pid, task_tgid, task_comm, task_cfs_rq, task_cgroups, task_parent, task_delay;
    u32 task_leader, task_start, task_thread_pid;
    u32 pid_level, pid_numbers, upid_size, upid_number, upid_namespace, namespace_inode;
    u32 task_state, task_last_queued, task_flags, task_policy, task_static_priority;
    u32 cfs_rq_rq, rq_steal, rq_clock, rq_cpu, cfs_rq_throttle_count, cfs_rq_group, group_cgroup;
    u32 task_parent_entity, entity_parent, entity_cfs_rq;
    u32 cgroups_unified, cgroups_cpu, css_cgroup, cgroup_node, node_id;
} config = {};

#define FIELD(type, base, offset) (*(type *)((char *)(base) + config.offset))

// Running totals in nanoseconds. They are kept whether or not the ring has room, so a loss costs detail and no time.
struct totals {
    u64 time, steal, irq, task;
};

// A ring holds records of one or more 16-byte slots. The type in a record's header says which slots follow. Each cache
// line that the ring advances to costs the watched CPU a miss, so the shortest type that suffices is written.
enum record_type {
    // Each of these ends a segment, and has the slots of the one before it too.
    RECORD_SEGMENT,                  // header
    RECORD_SEGMENT_WITH_TOTALS,      // interrupts, task_totals
    RECORD_SEGMENT_WITH_IDENTITY,    // ids, name
    RECORD_SEGMENT_WITH_LEADER_NAME, // name, of the process's main thread
    // These two describe the segment that the preceding record has opened.
    RECORD_SWITCH_IN, // switch_in
    RECORD_MIGRATION, // header, with the part of the wait on the previous CPU as `time` and that CPU as `value`
    RECORD_THROTTLE   // header, with the throttled CPU as `value`; throttle
};

// Why a task is off its CPU. As the `value` of a segment's header, STATE_UNKNOWN is a checkpoint.
enum state { STATE_UNKNOWN, STATE_PREEMPTED, STATE_SLEEPING, STATE_BLOCKED, STATE_NEW, STATE_EXITED };

// What a CPU is handling. A softirq's number, an x86 vector or an IRQ number is added to the base for its kind.
enum source {
    SOURCE_SOFTIRQ = 1,
    SOURCE_SENT_PACKETS = 16, // NET_RX for packets that the interrupted task has sent, as over loopback
    SOURCE_TIMER,
    SOURCE_OTHER,
    SOURCE_VECTOR = 256,
    SOURCE_IRQ = 512
};

union slot {
    struct {
        u64 time;
        u32 tag; // tid | type << TYPE_SHIFT | AFTER_LOSS
        u32 value;
    } header;
    struct {
        u64 sleep; // nanoseconds | wait channel << CHANNEL_SHIFT | state << STATE_SHIFT
        u32 tag;   // waker | type << TYPE_SHIFT
        u32 wait;  // in units of 1 << WAIT_SHIFT nanoseconds
    } switch_in;
    struct {
        u64 length, cgroup;
    } throttle;
    struct {
        u64 steal, irq;
    } interrupts;
    struct {
        u64 task, process_start;
    } task_totals;
    struct {
        u32 pid;
        u32 parent;  // tid | priority << PRIORITY_SHIFT | KERNEL_THREAD
        u64 cgroups; // unified | cpu << 32
    } ids;
    u64 name[2];
};

#define TYPE_SHIFT 24
#define AFTER_LOSS (1U << 31)
#define MAX_SWITCH_SLOTS 8
#define CHANNEL_SHIFT 48
#define STATE_SHIFT 60
#define STATE_BITS 3
#define PRIORITY_SHIFT 24
#define KERNEL_THREAD (1U << 31)
// A waker is a tid, or a source with this bit. 0 is unknown.
#define WAKER_IS_SOURCE (1U << 22)
#define THREAD_COUNT (1U << 15)
#define CHANNEL_COUNT 1024
#define SOURCES_PER_CPU 128
#define FIRST_HASHED_SOURCE 32
#define MAX_PROBES 4
#define THROTTLES_PER_CPU 16
#define SAMPLERS_PER_CPU 16
#define MAX_CGROUP_DEPTH 12
#define NO_CPU 0xffff
// Unwinding a stack takes microseconds, so only a sleep of this length gets a wait channel.
#define MIN_CHANNEL_SLEEP_NS 2000000
#define MIN_MIGRATED_WAIT_NS 50000
#define MAX_PID_NS_LEVEL 32
#define WAIT_SHIFT 8
#define SENT_TASK_COUNT 8
// A task's identity is sent again after 4 ms, so that the reader sees a change of cgroup.
#define RESEND_MASK ((1ULL << 22) - 1)

struct cpu {
    // Written with interrupts off, under `seq`.
    u64 seq;
    struct totals totals;
    u64 head, running, loss;
    // Stopwatches, each with its own writers: a hard interrupt may land inside a softirq hook.
    u64 hard, soft;
    // What is being handled, or 0. `sender` is the tid whose packets the next NET_RX handles.
    u32 hard_source, soft_source, is_in_timer, sender;
    // Written by the reader.
    u64 watched, ring_start, limit, wake_at;
    // Hashes of the task identities that were sent to the reader last.
    u64 sent_task_hashes[SENT_TASK_COUNT];
    u64 hard_start, soft_start, has_throttles, sample_time, idle_sample_time;
    // Written by the reader. `wake_at_task` is a value of `totals.task`, or 0.
    u64 sample_interval, sampler_count, wake_at_task;
};

// A cgroup's run queue on one CPU, while its own quota has run out. `cfs_rq` is 0 in an unused entry.
struct throttle {
    u64 cfs_rq, start, cgroup;
};

// What has happened to a thread since it last had a CPU. It is lost if another tid with the same low bits runs.
struct thread {
    u32 tid;
    u32 delay;      // its run delay then, in units of 1 << WAIT_SHIFT nanoseconds
    u64 switch_out; // time << STATE_BITS | state; the time is 0 if unknown
    u64 wake_time;
    u32 wakeup; // waker | state << TYPE_SHIFT; 0 until it is woken
    unsigned short cpu, previous_cpu;
};

struct channel {
    u64 address;
    char name[56];
};

struct source_total {
    u64 source, time;
};

// src/bpf/layout.rs asserts the same numbers.
#define ASSERT_OFFSET(type, field, offset) _Static_assert(__builtin_offsetof(type, field) == (offset), #field)
_Static_assert(sizeof(struct config) == 188, "config");
_Static_assert(sizeof(union slot) == 16, "slot");
_Static_assert(sizeof(struct cpu) == 256, "cpu");
_Static_assert(RECORD_THROTTLE == 6 && TYPE_SHIFT == 24 && WAIT_SHIFT == 8, "header");
_Static_assert(STATE_EXITED == 5 && SOURCE_OTHER == 18 && sizeof(struct channel) == 64, "history");
ASSERT_OFFSET(struct config, task_pid, 44);
ASSERT_OFFSET(union slot, header.value, 12);
ASSERT_OFFSET(union slot, ids.cgroups, 8);
ASSERT_OFFSET(struct cpu, head, 40);
ASSERT_OFFSET(struct cpu, hard, 64);
ASSERT_OFFSET(struct cpu, watched, 96);
ASSERT_OFFSET(struct cpu, sample_interval, 232);

struct map {
    u32 type, key_size, value_size, max_entries, flags;
};

enum { ARRAY = 2, PERF_EVENT_ARRAY = 4, RINGBUF = 27, MMAPABLE = 1 << 10, FORCE_WAKEUP = 2 };

// The loader sets the sizes.
struct map cpus SEC("maps") = {ARRAY, sizeof(u32), sizeof(struct cpu), 0, MMAPABLE};
struct map records SEC("maps") = {ARRAY, sizeof(u32), sizeof(union slot), 0, MMAPABLE};
struct map threads SEC("maps") = {ARRAY, sizeof(u32), sizeof(struct thread), 0, 0};
struct map channels SEC("maps") = {ARRAY, sizeof(u32), sizeof(struct channel), 0, MMAPABLE};
struct map throttles SEC("maps") = {ARRAY, sizeof(u32), sizeof(struct throttle[THROTTLES_PER_CPU]), 0, 0};
struct map sources SEC("maps") = {ARRAY, sizeof(u32), sizeof(struct source_total), 0, MMAPABLE};
struct map samplers SEC("maps") = {PERF_EVENT_ARRAY, sizeof(u32), sizeof(u32), 0, 0};
struct map wakeup_ring SEC("maps") = {RINGBUF, 0, 0, 0, 0};

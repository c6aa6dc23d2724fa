// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Each CPU's state: its sequence lock, and its interrupt times.

#pragma once

#include "layout.h"

// A stopwatch is one word, so that it is never seen half written. Bit 0 says that it runs; the rest is its
// total, less the start time while it runs.
INLINE int is_running(u64 stopwatch) { return (int)(stopwatch & 1); }
INLINE u64 start_stopwatch(u64 stopwatch, u64 now) { return stopwatch - (now << 1) + 1; }
INLINE u64 stop_stopwatch(u64 stopwatch, u64 now) {
    return is_running(stopwatch) ? stopwatch + (now << 1) - 1 : stopwatch;
}

INLINE struct cpu *get_watched_cpu(void) {
    u32 number = get_smp_processor_id();
    struct cpu *cpu = map_lookup_elem(&cpus, &number);
    return cpu && cpu->watched ? cpu : 0;
}

INLINE void increment_seq(struct cpu *cpu) {
    asm volatile("" ::: "memory");
    if (config.weak_order)
        __sync_lock_test_and_set(&cpu->seq, cpu->seq + 1);
    else
        SHARED(cpu->seq) = cpu->seq + 1;
    asm volatile("" ::: "memory");
}

// Softirqs have fixed entries, so that a hard interrupt never writes the entry of a softirq hook that it has
// interrupted.
INLINE void add_source_time(u32 source, u64 time) {
    u32 first_index = get_smp_processor_id() * SOURCES_PER_CPU;
    for (u32 probe = 0; probe <= MAX_PROBES; probe++) {
        source = probe < MAX_PROBES ? source : SOURCE_OTHER;
        u32 hashed = FIRST_HASHED_SOURCE + (source + probe) % (SOURCES_PER_CPU - FIRST_HASHED_SOURCE);
        u32 index = first_index + (source < FIRST_HASHED_SOURCE ? source : hashed);
        struct source_total *total = map_lookup_elem(&sources, &index);
        if (total && (!total->source || total->source == source)) {
            total->source = source;
            total->time += time;
            return;
        }
    }
}

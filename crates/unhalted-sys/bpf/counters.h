// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Samples a CPU's counters from the hooks that run anyway, so that no timer has to wake the CPU.
//
// Each group of counters has a bpf-output event as a member, whose samples contain the values of the whole group.

#pragma once

#include "layout.h"

// A CPU earns one sample before idle in this many intervals, and can save up to MAX_IDLE_SAMPLES.
#define INTERVALS_PER_IDLE_SAMPLE 4
#define MAX_IDLE_SAMPLES 16

// Samples the counters if an interval has passed. Readers spread a count evenly between two samples, so a CPU that is
// `is_entering_idle` also samples them early, at a limited rate.
INLINE void sample_counters(void *context, struct cpu *cpu, u64 now, int is_entering_idle) {
    u64 interval = config.has_history ? cpu->sample_interval : 0;
    if (!interval)
        return;
    if (now - cpu->sample_time < interval) {
        if (!is_entering_idle || now < cpu->idle_sample_time)
            return;
        u64 step = interval * INTERVALS_PER_IDLE_SAMPLE;
        int has_all_samples = now - cpu->idle_sample_time > step * MAX_IDLE_SAMPLES;
        cpu->idle_sample_time = (has_all_samples ? now - step * MAX_IDLE_SAMPLES : cpu->idle_sample_time) + step;
    }
    cpu->sample_time = now;
    u32 payload = 0;
    u32 first_index = get_smp_processor_id() * SAMPLERS_PER_CPU;
    for (u32 index = 0; index < SAMPLERS_PER_CPU && index < cpu->sampler_count; index++)
        perf_event_output(context, &samplers, first_index + index, &payload, sizeof(payload));
}

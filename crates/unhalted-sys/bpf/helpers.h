// SPDX-License-Identifier: MIT OR Apache-2.0
//
// The kernel's helper functions, by their numbers.

#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define SHARED(word) (*(volatile u64 *)&(word))

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static u32 (*const get_smp_processor_id)(void) = (void *)8;
static long (*const perf_event_output)(void *context, void *map, u64 index, void *data, u64 size) = (void *)25;
static long (*const probe_read_kernel)(void *target, u32 size, const void *source) = (void *)113;
static long (*const ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static long (*const get_task_stack)(void *task, void *frames, u32 size, u64 flags) = (void *)141;
static void *(*const get_current_task_btf)(void) = (void *)158;
static long (*const format_string)(char *target, u32 size, const char *format, u64 *values,
                                   u32 values_size) = (void *)165;

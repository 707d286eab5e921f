/* SPDX-License-Identifier: MIT */
/* What the parts of the driver share, and how they talk to the QEMU plugin. */
#ifndef SOFTTRACE_H
#define SOFTTRACE_H

#include <linux/device.h>
#include <linux/perf_event.h>

/* The requests, with their arguments. */
enum {
	WATCH,   /* The address of __switch_to, the offset of a task's ID, and the time. Begins at the next branch. */
	FILTER,  /* The start and end of a range that the next START limits the trace to. */
	START,   /* The event's config, the flags below, and the thread. */
	STOP,
	PENDING, /* Answers how many bytes this CPU has written. */
	COLLECT, /* The room in the AUX buffer. Answers whether trace was lost. */
	FETCH,   /* The address and size of a place for what was collected. Answers how much went there. */
	FINISH,  /* The recording is over. */
};

enum {
	TRACE_USER = 1 << 0,
	TRACE_KERNEL = 1 << 1,
	TRACE_PER_THREAD = 1 << 2,
	TRACE_FIRST_START = 1 << 3,
	TRACE_ETE = 1 << 4,
	TRACE_TO_ETR = 1 << 5,
	TRACE_KERNEL_AT_EL2 = 1 << 6,
	TRACE_OTHER_CLOCK = 1 << 7,
};

/* A request is a no-op with a telltale operand. The time is that of QEMU's virtual clock, in nanoseconds. */
#ifdef CONFIG_ARM64
#include <asm/arch_timer.h>
#include <asm/virt.h>

/* The ISB is a waypoint, so that the trace covers all that ran before a STOP. */
static __always_inline u64 request(u64 what, u64 a, u64 b, u64 c)
{
	register u64 x0 asm("x0") = what, x1 asm("x1") = a, x2 asm("x2") = b, x3 asm("x3") = c;

	asm volatile("isb; movz xzr, #0x50f7" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3) : "memory");
	return x0;
}
#define machine_time() (__arch_counter_get_cntvct() * 16)
#define kernel_is_at_el2() is_kernel_in_hyp_mode()
#else
static __always_inline u64 request(u64 what, u64 a, u64 b, u64 c)
{
	asm volatile(".byte 0x0f, 0x1f, 0x84, 0x00; .ascii \"SoPT\"" : "+a"(what) : "D"(a), "S"(b), "d"(c) : "memory");
	return what;
}
#define machine_time() rdtsc()
#define kernel_is_at_el2() false
#endif

/* The AUX buffer of an event. */
struct aux_buffer {
	void **pages;
	unsigned long size;
	bool snapshot;
	/* The CPUs whose trace ID perf has been told. */
	unsigned long announced;
};

/* What differs between Intel PT and CoreSight. */
struct trace_hardware {
	const char *name;
	const struct attribute_group **groups;
	unsigned int address_ranges;
	/* Bits of the event's config that perf must know of, but that the plugin does not simulate. */
	u64 refused_config;
	/* Adds to the PMU's folder in sysfs. */
	int (*describe)(struct kobject *folder);
	/* Comes before START, and returns flags for it. */
	u64 (*prepare)(struct perf_output_handle *handle, struct aux_buffer *buffer);
	/* Comes after STOP, and ends the handle. `full` is set if the watermark's interrupt made the stop. */
	void (*publish)(struct perf_output_handle *handle, struct aux_buffer *buffer, bool full);
};

extern const struct trace_hardware intel_pt, cs_etm;

/* Copies at most `room` bytes of trace to the handle's head, flags any loss, and returns their number. */
unsigned long fetch_trace(struct perf_output_handle *handle, const struct aux_buffer *buffer, unsigned long room);

ssize_t show_text(struct device *device, struct device_attribute *attribute, char *page);

/* A file in the PMU's folder that always holds the same text. */
#define TEXT(name, text) (&(struct dev_ext_attribute){ __ATTR(name, 0444, show_text, NULL), text }.attr.attr)

#endif

// SPDX-License-Identifier: MIT
/* What perf sees of the "intel_pt" PMU. */
#include "softtrace.h"

static struct attribute *formats[] = {
	TEXT(pt, "config:0"), TEXT(cyc, "config:1"), TEXT(mtc, "config:9"), TEXT(tsc, "config:10"),
	TEXT(noretcomp, "config:11"), TEXT(branch, "config:13"), TEXT(mtc_period, "config:14-17"),
	TEXT(cyc_thresh, "config:19-22"), TEXT(psb_period, "config:24-27"), NULL
};
static struct attribute *capabilities[] = {
	TEXT(mtc, "1"), TEXT(mtc_periods, "249"), TEXT(psb_cyc, "1"), TEXT(psb_periods, "3f"),
	TEXT(cycle_thresholds, "3fff"), TEXT(topa_output, "1"), TEXT(topa_multiple_entries, "1"),
	TEXT(ip_filtering, "1"), TEXT(num_address_ranges, "2"), NULL
};
static struct attribute *clocks[] = { TEXT(max_nonturbo_ratio, "10"), TEXT(tsc_art_ratio, "80:2"), NULL };
static const struct attribute_group *groups[] = {
	&(struct attribute_group){ .name = "format", .attrs = formats },
	&(struct attribute_group){ .name = "caps", .attrs = capabilities },
	&(struct attribute_group){ .attrs = clocks },
	NULL
};

/* Only an event's first start has an ITRACE_START record, and begins with a PSB. */
static u64 prepare(struct perf_output_handle *handle, struct aux_buffer *buffer)
{
	bool first = !(handle->event->attach_state & PERF_ATTACH_ITRACE);

	handle->event->attach_state |= PERF_ATTACH_ITRACE;
	return first ? TRACE_FIRST_START : 0;
}

/* In snapshot mode the head is an offset in the buffer, so perf must work out whether that has wrapped. */
static void publish(struct perf_output_handle *handle, struct aux_buffer *buffer, bool full)
{
	unsigned long size = fetch_trace(handle, buffer, buffer->snapshot ? ULONG_MAX : handle->size);

	if (buffer->snapshot) {
		handle->head = (handle->head + size) % buffer->size;
		size = buffer->size;
	}
	perf_aux_output_end(handle, size);
}

const struct trace_hardware intel_pt = {
	.name = "intel_pt",
	.groups = groups,
	.address_ranges = 2,
	.prepare = prepare,
	.publish = publish,
};

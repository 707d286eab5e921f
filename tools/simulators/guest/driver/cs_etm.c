// SPDX-License-Identifier: MIT
/* What perf sees of the "cs_etm" PMU of Linux 6.12. An ETMv4 traces to the one ETR, and an ETE to its CPU's TRBE. */
#include <linux/module.h>

#include "softtrace.h"

#define ETR_ID 0x5eed0000
#define TRBE_ALIGNMENT 64
#define ETE_IGNORE_PACKET 0x70
/* Version 0.1 of AUX_OUTPUT_HW_ID names the sink. */
#define HW_ID(sink, trace_id) (1ULL << 56 | (u64)(sink) << 8 | (trace_id))

static bool ete;
module_param(ete, bool, 0);
MODULE_PARM_DESC(ete, "The trace units are ETEs with TRBEs");

static bool other_clock;
module_param(other_clock, bool, 0);
MODULE_PARM_DESC(other_clock, "Timestamps do not come from the generic timer");

/* The thread's ID is in the CONTEXTIDR of the kernel's exception level. */
static ssize_t contextid_show(struct device *device, struct device_attribute *attribute, char *page)
{
	return sysfs_emit(page, "config:%d\n", kernel_is_at_el2() ? 15 : 14);
}
static struct device_attribute contextid = __ATTR_RO(contextid);

static struct attribute *formats[] = {
	TEXT(cycacc, "config:12"), TEXT(contextid1, "config:14"), TEXT(contextid2, "config:15"), &contextid.attr,
	TEXT(timestamp, "config:28"), TEXT(retstack, "config:29"), TEXT(sinkid, "config2:0-31"),
	TEXT(branch_broadcast, "config:8"), NULL
};
static struct attribute *sinks[] = { TEXT(tmc_etr0, __stringify(ETR_ID)), NULL };
static const struct attribute_group *groups[] = {
	&(struct attribute_group){ .name = "format", .attrs = formats },
	&(struct attribute_group){ .name = "sinks", .attrs = sinks },
	NULL
};

/* A file in a CPU's folder, with its text for an ETMv4 and for an ETE. */
struct unit_register {
	struct kobj_attribute attribute;
	const char *values[2];
};

static ssize_t show_register(struct kobject *folder, struct kobj_attribute *attribute, char *page)
{
	return sysfs_emit(page, "%s\n", container_of(attribute, struct unit_register, attribute)->values[ete]);
}

#define REGISTER(name, in_etm4, in_ete) \
	(&(struct unit_register){ __ATTR(name, 0444, show_register, NULL), { in_etm4, in_ete } }.attribute.attr)

static ssize_t ts_source_show(struct kobject *folder, struct kobj_attribute *attribute, char *page)
{
	return sysfs_emit(page, "%d\n", other_clock ? -1 : 1);
}
static struct kobj_attribute ts_source = __ATTR_RO(ts_source);

static struct attribute *id_registers[] = {
	REGISTER(trcidr0, "0x28000ea1", "0x28000aa1"), REGISTER(trcidr1, "0x4100f403", "0x4100fff0"),
	REGISTER(trcidr2, "0x488", "0xd0001088"), REGISTER(trcidr8, "0x0", "0x0"), NULL
};
static struct attribute *management_registers[] = {
	REGISTER(trcauthstatus, "0xcc", "0x88"), REGISTER(trcdevarch, "0x47704a13", "0x47705a13"), NULL
};
static struct attribute *clock[] = { &ts_source.attr, NULL };
static const struct attribute_group *cpu_groups[] = {
	&(struct attribute_group){ .name = "trcidr", .attrs = id_registers },
	&(struct attribute_group){ .name = "mgmt", .attrs = management_registers },
	&(struct attribute_group){ .attrs = clock },
	NULL
};

static int describe(struct kobject *parent)
{
	int cpu;

	for_each_online_cpu(cpu) {
		char name[16];
		struct kobject *folder;

		snprintf(name, sizeof(name), "cpu%d", cpu);
		folder = kobject_create_and_add(name, parent);
		if (!folder || sysfs_create_groups(folder, cpu_groups))
			return -ENOMEM;
	}
	return 0;
}

static bool goes_to_etr(const struct perf_event *event)
{
	return !ete || (u32)event->attr.config2 == ETR_ID;
}

static u64 prepare(struct perf_output_handle *handle, struct aux_buffer *buffer)
{
	int cpu = smp_processor_id();
	bool to_etr = goes_to_etr(handle->event);
	unsigned long padding = -handle->head % TRBE_ALIGNMENT, at = handle->head % buffer->size;

	/* A TRBE starts at an aligned address. No AUX record covers the padding. */
	if (!to_etr && !buffer->snapshot && padding < handle->size) {
		memset((char *)buffer->pages[at / PAGE_SIZE] + at % PAGE_SIZE, ETE_IGNORE_PACKET, padding);
		perf_aux_output_skip(handle, padding);
	}
	if (!test_and_set_bit(cpu, &buffer->announced))
		perf_report_aux_output_id(handle->event, HW_ID(to_etr ? ETR_ID : ETR_ID + 1 + cpu, 0x10 + 2 * cpu));
	return (ete ? TRACE_ETE : 0) | (to_etr ? TRACE_TO_ETR : 0) | (other_clock ? TRACE_OTHER_CLOCK : 0) |
	       (kernel_is_at_el2() ? TRACE_KERNEL_AT_EL2 : 0);
}

static void publish(struct perf_output_handle *handle, struct aux_buffer *buffer, bool full)
{
	bool to_etr = goes_to_etr(handle->event);
	unsigned long whole = to_etr ? buffer->size : ULONG_MAX;
	unsigned long size = fetch_trace(handle, buffer, buffer->snapshot ? whole : handle->size);

	if (!to_etr)
		perf_aux_output_flag(handle, PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW);
	/* Linux marks so that a TRBE had stopped for its interrupt. */
	if (full)
		perf_aux_output_flag(handle, PERF_AUX_FLAG_COLLISION);
	/* A TRBE's interrupt at the end of the buffer keeps each record within it. Only the last would be of use. */
	if (buffer->snapshot && size > buffer->size) {
		handle->head += size - buffer->size;
		size = buffer->size;
	}
	if (buffer->snapshot)
		handle->head += size;
	perf_aux_output_end(handle, size);
}

const struct trace_hardware cs_etm = {
	.name = "cs_etm",
	.groups = groups,
	.refused_config = BIT(8),
	.describe = describe,
	.prepare = prepare,
	.publish = publish,
};

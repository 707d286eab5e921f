// SPDX-License-Identifier: MIT
/*
 * A trace PMU whose hardware is the QEMU plugin. The kernel's perf core and an unchanged `perf record` do the rest, so
 * attributes, sideband, AUX records and the file itself are real.
 */
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "softtrace.h"

static unsigned long switch_to;
module_param(switch_to, ulong, 0);
MODULE_PARM_DESC(switch_to, "On x86, the address of __switch_to");

static const struct trace_hardware *const hardware = IS_ENABLED(CONFIG_ARM64) ? &cs_etm : &intel_pt;

/* The state of one CPU. */
struct unit {
	struct perf_output_handle handle;
	struct perf_event *running;
	struct hrtimer poll;
};

static DEFINE_PER_CPU(struct unit, units);
static atomic_t buffers;

ssize_t show_text(struct device *device, struct device_attribute *attribute, char *page)
{
	return sysfs_emit(page, "%s\n", (char *)container_of(attribute, struct dev_ext_attribute, attr)->var);
}

unsigned long fetch_trace(struct perf_output_handle *handle, const struct aux_buffer *buffer, unsigned long room)
{
	unsigned long done = 0, got;

	if (request(COLLECT, room, 0, 0) && !buffer->snapshot)
		perf_aux_output_flag(handle, PERF_AUX_FLAG_TRUNCATED);
	do {
		unsigned long at = (handle->head + done) % buffer->size, within = at % PAGE_SIZE;

		got = request(FETCH, (u64)buffer->pages[at / PAGE_SIZE] + within, PAGE_SIZE - within, 0);
		done += got;
	} while (got);
	return done;
}

static void set_address_filter(struct perf_event *event)
{
	struct perf_addr_filters_head *filters = perf_event_addr_filters(event);
	const struct perf_addr_filter_range *range = event->addr_filter_ranges;
	struct list_head *filter;

	if (!has_addr_filter(event))
		return;
	raw_spin_lock(&filters->lock);
	list_for_each(filter, &filters->list) {
		request(FILTER, range->start, range->start + range->size, 0);
		range++;
	}
	raw_spin_unlock(&filters->lock);
}

static void softtrace_start(struct perf_event *event, int mode)
{
	struct unit *unit = this_cpu_ptr(&units);
	struct aux_buffer *buffer;
	u64 flags = (event->attr.exclude_user ? 0 : TRACE_USER) | (event->attr.exclude_kernel ? 0 : TRACE_KERNEL) |
		    (event->cpu < 0 ? TRACE_PER_THREAD : 0);

	request(WATCH, switch_to, offsetof(struct task_struct, pid), machine_time());
	event->hw.state = PERF_HES_STOPPED;
	buffer = perf_aux_output_begin(&unit->handle, event);
	if (!buffer)
		return;
	event->hw.state = 0;
	unit->running = event;
	flags |= hardware->prepare(&unit->handle, buffer);
	set_address_filter(event);
	request(START, event->attr.config, flags, current->pid);
}

static void stop_unit(struct unit *unit, bool full)
{
	request(STOP, 0, 0, 0);
	unit->running = NULL;
	hardware->publish(&unit->handle, perf_get_aux(&unit->handle), full);
}

static void softtrace_stop(struct perf_event *event, int mode)
{
	struct unit *unit = this_cpu_ptr(&units);

	event->hw.state = PERF_HES_STOPPED;
	if (unit->running == event)
		stop_unit(unit, false);
}

/* Stands in for the interrupt that the hardware raises at the buffer's watermark. */
static enum hrtimer_restart poll_unit(struct hrtimer *timer)
{
	struct unit *unit = this_cpu_ptr(&units);
	struct perf_event *event = unit->running;

	if (event && unit->handle.size) {
		u64 pending = request(PENDING, 0, 0, 0);

		if (pending && unit->handle.head + pending >= unit->handle.wakeup) {
			stop_unit(unit, true);
			softtrace_start(event, 0);
		}
	}
	hrtimer_forward_now(timer, ms_to_ktime(1));
	return HRTIMER_RESTART;
}

static void start_polling(void *unused)
{
	struct hrtimer *timer = this_cpu_ptr(&units.poll);

	hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer->function = poll_unit;
	hrtimer_start(timer, ms_to_ktime(1), HRTIMER_MODE_REL_PINNED_HARD);
}

static int softtrace_add(struct perf_event *event, int mode)
{
	if (this_cpu_read(units.running))
		return -EBUSY;
	event->hw.state = PERF_HES_STOPPED;
	if (mode & PERF_EF_START)
		softtrace_start(event, 0);
	return 0;
}

static void *softtrace_setup_aux(struct perf_event *event, void **pages, int count, bool snapshot)
{
	struct aux_buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL);

	if (!buffer)
		return NULL;
	buffer->pages = pages;
	buffer->size = count * PAGE_SIZE;
	buffer->snapshot = snapshot;
	atomic_inc(&buffers);
	return buffer;
}

static void softtrace_free_aux(void *buffer)
{
	kfree(buffer);
	if (atomic_dec_and_test(&buffers))
		request(FINISH, 0, 0, 0);
}

static int softtrace_event_init(struct perf_event *event)
{
	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	return event->attr.config & hardware->refused_config ? -EINVAL : 0;
}

static int softtrace_validate_filters(struct list_head *filters)
{
	const struct perf_addr_filter *filter;
	unsigned int count = 0;

	list_for_each_entry(filter, filters, entry) {
		if (filter->action != PERF_ADDR_FILTER_ACTION_FILTER || ++count > hardware->address_ranges)
			return -EOPNOTSUPP;
	}
	return 0;
}

static void do_nothing(struct perf_event *event)
{
}

static struct pmu pmu = {
	.module = THIS_MODULE,
	.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
	.task_ctx_nr = perf_sw_context,
	.event_init = softtrace_event_init,
	.add = softtrace_add,
	.del = softtrace_stop,
	.start = softtrace_start,
	.stop = softtrace_stop,
	.read = do_nothing,
	.setup_aux = softtrace_setup_aux,
	.free_aux = softtrace_free_aux,
	.addr_filters_validate = softtrace_validate_filters,
	.addr_filters_sync = do_nothing,
};

static int __init softtrace_init(void)
{
	int error;

	pmu.attr_groups = hardware->groups;
	pmu.nr_addr_filters = hardware->address_ranges;
	error = perf_pmu_register(&pmu, hardware->name, -1);
	if (error)
		return error;
	/* The PMU cannot be taken back, so a folder that lacks something is left for perf to complain of. */
	WARN_ON(hardware->describe && hardware->describe(&pmu.dev->kobj));
	on_each_cpu(start_polling, NULL, 1);
	return 0;
}
module_init(softtrace_init);

MODULE_DESCRIPTION("Intel PT or CoreSight, simulated by a QEMU plugin");
MODULE_LICENSE("Dual MIT/GPL");

/* A dlfilter for the tests. Its first argument says what it does. The structures are those of perf-dlfilter(1). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sample {
	uint32_t size;
	uint16_t ins_lat, p_stage_cyc;
	uint64_t ip;
	int32_t pid, tid;
	uint64_t time, addr, id, stream_id, period, weight, transaction, insn_cnt, cyc_cnt;
	int32_t cpu;
	uint32_t flags;
	uint64_t data_src, phys_addr, data_page_size, code_page_size, cgroup;
	uint8_t cpumode, addr_correlates_sym;
	uint16_t misc;
	uint32_t raw_size;
	const uint8_t *raw_data;
	uint64_t brstack_nr;
	const uint64_t *brstack;
	uint64_t raw_callchain_nr;
	const uint64_t *raw_callchain;
	const char *event;
};

/* As in the first version, which had no `priv` at the end. */
struct place {
	uint32_t size, symoff;
	const char *sym;
	uint64_t addr, sym_start, sym_end;
	const char *dso;
	uint8_t sym_binding, is_64_bit, is_kernel_ip;
	uint32_t buildid_size;
	const uint8_t *buildid;
	uint8_t filtered;
	const char *comm;
};

struct {
	const struct place *(*resolve_ip)(void *);
	const struct place *(*resolve_addr)(void *);
	char **(*args)(void *, int *);
	int32_t (*resolve_address)(void *, uint64_t, struct place *);
	const uint8_t *(*insn)(void *, uint32_t *);
	const char *(*srcline)(void *, uint32_t *);
	const uint64_t *(*attr)(void *);
	int32_t (*object_code)(void *, uint64_t, void *, uint32_t);
	void (*al_cleanup)(void *, struct place *);
	void *reserved[119];
} perf_dlfilter_fns;

#define PERF perf_dlfilter_fns
#define REQUIRE(condition) \
	if (!(condition))  \
	return -__LINE__

static const char *mode;
static unsigned long early, late, filtered, fail_at;

static int is(const char *name)
{
	return strcmp(mode, name) == 0;
}

int start(void **data, void *ctx)
{
	int count;
	char **arguments = PERF.args(ctx, &count);

	REQUIRE(count >= 1 && PERF.resolve_ip(ctx) == NULL);
	mode = arguments[0];
	fail_at = count > 1 ? strtoul(arguments[1], NULL, 10) : 0;
	*data = &early;
	return is("refuse") ? -7 : 0;
}

int stop(void *data, void *ctx)
{
	REQUIRE(data == &early && PERF.attr(ctx) == NULL);
	if (is("count"))
		printf("early %lu, late %lu, filtered %lu\n", early, late, filtered);
	return 0;
}

/* Prints what `-F comm,tid,event,ip,sym,symoff,dso,insn` does, and then the source line. */
static int describe(const struct sample *sample, void *ctx)
{
	const struct place *at = PERF.resolve_ip(ctx);
	struct {
		struct place place;
		uint64_t guard;
	} again = { .place.size = sizeof(again.place), .guard = 99 };
	uint8_t code[16];
	uint32_t length, line;
	const uint8_t *bytes = PERF.insn(ctx, &length);
	const char *file = PERF.srcline(ctx, &line);

	REQUIRE(at->sym && at->sym_start + at->symoff == at->addr && at->addr < at->sym_end);
	REQUIRE(at->is_64_bit && !at->is_kernel_ip && at->buildid_size == 20 && sample->cpumode == 2);
	REQUIRE(PERF.resolve_address(ctx, sample->ip, &again.place) == 0 && again.guard == 99);
	REQUIRE(again.place.addr == at->addr && again.place.size == sizeof(again.place));
	PERF.al_cleanup(ctx, &again.place);
	REQUIRE(PERF.object_code(ctx, sample->ip, code, length) == (int32_t)length && !memcmp(code, bytes, length));
	REQUIRE(PERF.object_code(ctx, 1, code, 1) == -1 && PERF.resolve_addr(ctx) == NULL);
	/* PERF_COUNT_HW_INSTRUCTIONS, and the period. */
	REQUIRE(PERF.attr(ctx)[1] == 1 && PERF.attr(ctx)[2] == sample->period);

	printf("%s %d %s: %" PRIx64 " %s+0x%x (%s) insn:", at->comm, sample->tid, sample->event, sample->ip, at->sym,
	       at->symoff, at->dso);
	for (uint32_t index = 0; index < length; index++)
		printf(" %02x", bytes[index]);
	printf("\n%s:%u\n", file ? strrchr(file, '/') + 1 : "", line);
	return 1;
}

int filter_event_early(void *data, const struct sample *sample, void *ctx)
{
	const struct place *from = PERF.resolve_ip(ctx), *to = PERF.resolve_addr(ctx);

	REQUIRE(data == &early);
	filtered += from->filtered != 0;
	if (++early == fail_at)
		return -5;
	if (is("describe"))
		return describe(sample, ctx);
	if (is("stacks") && sample->brstack_nr != 0)
		printf("0x%" PRIx64 "/0x%" PRIx64 " %" PRIx64 "\n", sample->brstack[0], sample->brstack[1],
		       sample->raw_callchain[1]);
	/* As magic-trace's filter does. */
	return is("stacks") || (is("leaving") && to && from->sym && to->sym && !strcmp(from->sym, to->sym));
}

int filter_event(void *data, const struct sample *sample, void *ctx)
{
	(void)data, (void)sample, (void)ctx;
	late++;
	if (is("number")) {
		printf("%lu:", late);
		fflush(stdout);
	}
	return is("count");
}

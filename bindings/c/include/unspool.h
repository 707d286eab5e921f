/*
 * unspool: decodes Intel PT and Arm CoreSight trace that is in memory.
 *
 *     unspool_decoder *decoder;
 *     unspool_new_intel_pt(NULL, &decoder);
 *     unspool_add_elf(decoder, file, file_size, load_bias);
 *     unspool_bitmap(decoder, trace, trace_size, map, sizeof map);
 *
 * Build with `pkg-config --cflags --libs unspool`.
 *
 * A decoder keeps its caches from trace to trace, and decodes each trace on its own, from its first sync mark on.
 * One thread may use it at a time. A callback must not call a function on the same decoder, longjmp out, or throw.
 */
#ifndef UNSPOOL_H
#define UNSPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct unspool_decoder unspool_decoder;

/* What a function returns. After anything but UNSPOOL_OK, unspool_message() says more. */
enum unspool_status {
	UNSPOOL_OK = 0,
	/* Some of the flow is unknown. All the rest has been decoded and counted. */
	UNSPOOL_GAPS = 1,
	/* A null pointer, a size of zero, a file that is not ELF, or settings that cannot be decoded. */
	UNSPOOL_BAD_ARGUMENT = -1,
	UNSPOOL_OUT_OF_MEMORY = -2,
	/* A fault in unspool. The decoder gives this from now on, and can only be freed. */
	UNSPOOL_INTERNAL_ERROR = -3
};

/* The reason for the calling thread's last status other than UNSPOOL_OK. It lasts until the next such status. */
const char *unspool_message(void);

/* How Intel PT was set up. Zeros decode the path of any trace; the fields add times and errata. */
struct unspool_intel_pt {
	/* CPUID leaf 15H: EBX and EAX. */
	uint32_t tsc_ticks, crystal_ticks;
	/* The family and model that CPUID displays. */
	uint16_t family;
	uint8_t model;
	/* MTCFreq, CYCEn and CycThresh of IA32_RTIT_CTL. */
	uint8_t mtc_period, cyc, cyc_threshold;
	/* The TSC's frequency as a multiple of the bus clock's. */
	uint8_t nominal_ratio;
};

enum unspool_arm_protocol { UNSPOOL_ETM4_OR_ETE, UNSPOOL_ETM3_OR_PTM };
enum unspool_arm_profile { UNSPOOL_ARM_A_OR_R, UNSPOOL_ARM_V7_M, UNSPOOL_ARM_V8_M };

/* The registers of a CoreSight trace unit. Only those of the protocol are read. */
struct unspool_coresight {
	uint32_t protocol, profile;
	uint32_t trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch;
	uint32_t etmcr, etmidr, etmccer;
};

/* Make a decoder that has no code yet. For Intel PT, `settings` may be NULL. CoreSight trace must have no frames. */
int unspool_new_intel_pt(const struct unspool_intel_pt *settings, unspool_decoder **decoder);
int unspool_new_coresight(const struct unspool_coresight *registers, unspool_decoder **decoder);
/* Takes NULL too. */
void unspool_free(unspool_decoder *decoder);

/* Copy code in, in place of any that is there. If that changes code which has run, the caches start afresh. */
int unspool_add_code(unspool_decoder *decoder, uint64_t address, const void *code, size_t size);
/* The executable segments go to their own addresses plus `bias`, which is 0 unless the file is position-independent. */
int unspool_add_elf(unspool_decoder *decoder, const void *file, size_t size, uint64_t bias);
/* Forgets code, whether it was added or read. */
int unspool_remove_code(unspool_decoder *decoder, uint64_t address, uint64_t size);

/*
 * Has `read` called for code that has not been added. It fills `page` and returns true, or returns false if there is
 * no such page. A page is kept until it is removed, and so may a refusal be: remove a page that has since come to
 * exist. Pages next to code that ran may be asked for too.
 */
#define UNSPOOL_PAGE_SIZE 4096
typedef bool unspool_page_reader(void *context, uint64_t address, uint8_t *page);
int unspool_read_pages_with(unspool_decoder *decoder, unspool_page_reader *read, void *context);

/*
 * Adds a trace's coverage to a bitmap in the manner of AFL, which it does not clear. Each conditional or indirect
 * branch adds one to a cell, which stays at 255. The cell depends only on the branch's address and where it led.
 */
int unspool_bitmap(unspool_decoder *decoder, const void *trace, size_t size, uint8_t *map, size_t cells);

/* Calls `visit` once for each branch instruction and each place that it led to, in order of address. */
typedef void unspool_edge_visitor(void *context, uint64_t from, uint64_t to, uint64_t count);
int unspool_edges(unspool_decoder *decoder, const void *trace, size_t size, unspool_edge_visitor *visit, void *context);

enum unspool_kind { UNSPOOL_BLOCK = 1, UNSPOOL_BRANCH = 2, UNSPOOL_GAP = 3 };

/* The bits of perf's dlfilter interface. */
enum unspool_flag {
	UNSPOOL_FLAG_BRANCH = 1 << 0,
	UNSPOOL_FLAG_CALL = 1 << 1,
	UNSPOOL_FLAG_RETURN = 1 << 2,
	UNSPOOL_FLAG_CONDITIONAL = 1 << 3,
	UNSPOOL_FLAG_SYSCALLRET = 1 << 4,
	UNSPOOL_FLAG_ASYNC = 1 << 5,
	UNSPOOL_FLAG_INTERRUPT = 1 << 6,
	UNSPOOL_FLAG_TX_ABORT = 1 << 7,
	UNSPOOL_FLAG_TRACE_BEGIN = 1 << 8,
	UNSPOOL_FLAG_TRACE_END = 1 << 9,
	UNSPOOL_FLAG_IN_TX = 1 << 10,
	UNSPOOL_FLAG_VMENTRY = 1 << 11,
	UNSPOOL_FLAG_VMEXIT = 1 << 12
};

enum unspool_cause {
	UNSPOOL_CAUSE_OTHER,
	/* The trace unit made trace faster than it could write it. */
	UNSPOOL_CAUSE_OVERFLOW,
	/* Trace before the first sync mark, or bytes that are no packet. */
	UNSPOOL_CAUSE_UNREADABLE,
	/* There is no code at the address, or it is no instruction. */
	UNSPOOL_CAUSE_NO_CODE,
	/* The code cannot have made this trace. */
	UNSPOOL_CAUSE_MISMATCH
};

/* One thing that happened. An address that is not traced is 0. */
struct unspool_item {
	/* A block: its first instruction. A branch: its source. A gap: the last address known. */
	uint64_t from;
	/* A block: the address after it. A branch: its target. A gap: its offset in the trace. */
	uint64_t to;
	/* The trace's own clock, or 0. A block has the time of its last instruction. */
	uint64_t time;
	/* A block: bit n % 64 of word n / 64 is set if an instruction starts n bytes in. */
	uint64_t starts[2];
	/* An enum unspool_kind. */
	uint32_t kind;
	/* A block: the unspool_flag bits of its last instruction. A branch: its own. A gap: an enum unspool_cause. */
	uint32_t detail;
};

/*
 * Begins to decode a trace into items of `kind`, UNSPOOL_BLOCK or UNSPOOL_BRANCH, with the gaps between them. The trace
 * must stay as it is while unspool_next() is called. Any other call on the decoder abandons it.
 */
int unspool_begin(unspool_decoder *decoder, const void *trace, size_t size, uint32_t kind);
/* Writes the next items, up to `capacity`, and how many they are. That is 0 at the end. */
int unspool_next(unspool_decoder *decoder, struct unspool_item *items, size_t capacity, size_t *count);

#ifdef __cplusplus
}
#endif

#endif

// Calls every function of the C interface, as a program outside the project would.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unspool.h>

#define CHECK(condition) check(condition, __LINE__, #condition)
#define PSB 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82

// 1000: dec ecx; jnz 1000; syscall
static const uint8_t loop[] = {0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05};
// PSB, TSC 77, PSBEND, TIP.PGE 1000, TNT taken twice and not, TIP.PGD
static const uint8_t trace[] = {PSB, 0x19, 77, 0, 0, 0, 0, 0, 0, 2, 0x23, 0x31, 0x00, 0x10, 0x1c, 0x01};

static void check(bool holds, int line, const char *text) {
	if (holds) return;
	fprintf(stderr, "decode.c:%d: %s does not hold; the last message is \"%s\"\n", line, text, unspool_message());
	exit(1);
}

static unspool_decoder *intel_pt(void) {
	unspool_decoder *decoder;
	CHECK(unspool_new_intel_pt(NULL, &decoder) == UNSPOOL_OK);
	return decoder;
}

// Asks for two at a time, so that the iterator has to last from call to call.
static size_t pull(unspool_decoder *decoder, const uint8_t *bytes, size_t size, uint32_t kind, struct unspool_item *items) {
	size_t all = 0, count;
	CHECK(unspool_begin(decoder, bytes, size, kind) == UNSPOOL_OK);
	do {
		CHECK(unspool_next(decoder, items + all, 2, &count) == UNSPOOL_OK);
		all += count;
	} while (count != 0 && all < 8);
	return all;
}

static void print_edge(void *text, uint64_t from, uint64_t to, uint64_t count) {
	sprintf(strchr(text, 0), "%x>%x:%u ", (unsigned)from, (unsigned)to, (unsigned)count);
}

static bool read_page(void *calls, uint64_t address, uint8_t *page) {
	++*(int *)calls;
	if (address != 0x1000) return false;
	memset(page, 0xcc, UNSPOOL_PAGE_SIZE);
	memcpy(page, loop, sizeof loop);
	return true;
}

static void test_results(void) {
	unspool_decoder *decoder = intel_pt();
	struct unspool_item items[10];
	CHECK(unspool_add_code(decoder, 0x1000, loop, sizeof loop) == UNSPOOL_OK);

	CHECK(pull(decoder, trace, sizeof trace, UNSPOOL_BLOCK, items) == 4);
	CHECK(items[0].kind == UNSPOOL_BLOCK && items[0].from == 0x1000 && items[0].to == 0x1004 && items[0].time == 77);
	CHECK(items[0].starts[0] == 5 && items[0].detail == (UNSPOOL_FLAG_BRANCH | UNSPOOL_FLAG_CONDITIONAL));
	CHECK(items[3].from == 0x1004 && items[3].detail & UNSPOOL_FLAG_SYSCALLRET);

	CHECK(pull(decoder, trace, sizeof trace, UNSPOOL_BRANCH, items) == 4);
	CHECK(items[0].kind == UNSPOOL_BRANCH && items[0].to == 0x1000 && items[0].detail & UNSPOOL_FLAG_TRACE_BEGIN);
	CHECK(items[1].from == 0x1002 && items[1].to == 0x1000 && items[3].detail & UNSPOOL_FLAG_TRACE_END);

	char text[100] = "";
	CHECK(unspool_edges(decoder, trace, sizeof trace, print_edge, text) == UNSPOOL_OK);
	CHECK(strcmp(text, "1002>1000:2 1002>1004:1 ") == 0);

	static uint8_t map[1 << 16];
	int cells[3] = {0};
	CHECK(unspool_bitmap(decoder, trace, sizeof trace, map, sizeof map) == UNSPOOL_OK);
	for (size_t cell = 0; cell < sizeof map; cell++) cells[map[cell] % 3]++;
	CHECK(cells[1] == 1 && cells[2] == 1);

	CHECK(unspool_remove_code(decoder, 0x1004, 2) == UNSPOOL_OK);
	CHECK(unspool_bitmap(decoder, trace, sizeof trace, map, sizeof map) == UNSPOOL_GAPS);
	CHECK(strstr(unspool_message(), "0x1004") != NULL);
	CHECK(pull(decoder, trace, sizeof trace, UNSPOOL_BLOCK, items) == 4);
	CHECK(items[3].kind == UNSPOOL_GAP && items[3].from == 0x1004 && items[3].detail == UNSPOOL_CAUSE_NO_CODE);
	unspool_free(decoder);
}

static void test_pages(void) {
	const struct unspool_intel_pt skylake = {.family = 6, .model = 0x5e, .tsc_ticks = 250, .crystal_ticks = 2};
	unspool_decoder *decoder;
	struct unspool_item items[10];
	int calls = 0;
	CHECK(unspool_new_intel_pt(&skylake, &decoder) == UNSPOOL_OK);
	CHECK(unspool_read_pages_with(decoder, read_page, &calls) == UNSPOOL_OK);
	for (int round = 0; round < 2; round++) {
		CHECK(pull(decoder, trace, sizeof trace, UNSPOOL_BLOCK, items) == 4 && items[3].kind == UNSPOOL_BLOCK);
	}
	CHECK(calls == 1);
	unspool_free(decoder);
}

static void test_coresight(void) {
	// 1000: subs x0, x0, 1; b.ne 1000
	static const uint8_t code[] = {0x00, 0x04, 0x00, 0xf1, 0xe1, 0xff, 0xff, 0x54};
	// A-sync, Trace Info, the address 1000 at EL0 in AArch64, atoms E, E and N
	static const uint8_t atoms[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 0x82, 0, 8, 0, 0, 0x30, 0xfb};
	struct unspool_coresight unit = {.trcidr0 = 0x28000ea1, .trcidr1 = 0x4100f403, .trcidr2 = 0x488};
	unspool_decoder *decoder;
	char text[100] = "";
	CHECK(unspool_new_coresight(&unit, &decoder) == UNSPOOL_OK);
	CHECK(unspool_add_code(decoder, 0x1000, code, sizeof code) == UNSPOOL_OK);
	CHECK(unspool_edges(decoder, atoms, sizeof atoms, print_edge, text) == UNSPOOL_OK);
	CHECK(strcmp(text, "1004>1000:2 1004>1008:1 ") == 0);
	unspool_free(decoder);

	unit.trcconfigr = 6;
	CHECK(unspool_new_coresight(&unit, &decoder) == UNSPOOL_BAD_ARGUMENT && decoder == NULL);
	CHECK(strstr(unspool_message(), "data trace") != NULL);
}

static void test_elf(const char *own_path) {
	static uint8_t file[1 << 16];
	unspool_decoder *decoder = intel_pt();
	FILE *stream = fopen(own_path, "rb");
	CHECK(stream != NULL && fseek(stream, 0, SEEK_END) == 0);
	size_t size = ftell(stream);
	uint8_t *whole = malloc(size);
	rewind(stream);
	CHECK(whole != NULL && fread(whole, 1, size, stream) == size && fclose(stream) == 0);
	CHECK(unspool_add_elf(decoder, whole, size, 0x10000) == UNSPOOL_OK);
	CHECK(unspool_add_elf(decoder, file, sizeof file, 0) == UNSPOOL_BAD_ARGUMENT);
	free(whole);
	unspool_free(decoder);
}

static void test_misuse(void) {
	unspool_decoder *decoder = intel_pt();
	struct unspool_item item;
	size_t count = 1;
	uint8_t map[1];
	CHECK(unspool_new_intel_pt(NULL, NULL) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_bitmap(NULL, trace, sizeof trace, map, 1) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_bitmap(decoder, NULL, 1, map, 1) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_bitmap(decoder, trace, sizeof trace, map, 0) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_edges(decoder, trace, sizeof trace, NULL, NULL) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_begin(decoder, trace, sizeof trace, UNSPOOL_GAP) == UNSPOOL_BAD_ARGUMENT);
	CHECK(unspool_begin(decoder, trace, sizeof trace, UNSPOOL_BLOCK) == UNSPOOL_OK);
	CHECK(unspool_add_code(decoder, 0x1000, loop, sizeof loop) == UNSPOOL_OK);
	CHECK(unspool_next(decoder, &item, 1, &count) == UNSPOOL_BAD_ARGUMENT && count == 0);
	CHECK(unspool_begin(decoder, trace, sizeof trace, UNSPOOL_BLOCK) == UNSPOOL_OK);
	unspool_free(decoder);
	unspool_free(NULL);
}

int main(int argc, char **argv) {
	CHECK(argc == 1);
	test_results();
	test_pages();
	test_coresight();
	test_elf(argv[0]);
	test_misuse();
	return 0;
}

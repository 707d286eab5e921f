// The C half of short_traces.rs: decodes its traces into a bitmap, and prints the seconds and the cells that were hit.
// usage: short_traces unspool|libipt      in the folder that has the files `index` and `bytes`
#include <fcntl.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unspool.h>

enum { CELLS = 1 << 16, MOST_TRACES = 10000 };

static uint8_t map[CELLS];

static void require(bool holds, const char *what) {
	if (holds) return;
	fprintf(stderr, "short_traces: %s\n", what);
	exit(1);
}

static double now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

// The image's sections keep libipt's block cache from one decoder to the next.
static void decode_with_libipt(struct pt_image *image, uint8_t *trace, size_t size) {
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace, config.end = trace + size;
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	pt_blk_set_image(decoder, image);
	uint64_t last = 0;
	int status = pt_blk_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_block block = {0};
		if (status & pts_event_pending) status = pt_blk_event(decoder, &event, sizeof event);
		else status = pt_blk_next(decoder, &block, sizeof block);
		if (block.ninsn == 0) continue;
		map[(last >> 1 ^ block.ip) % CELLS] |= 1;
		last = block.ip;
	}
	require(status == -pte_eos, pt_errstr(pt_errcode(status)));
	pt_blk_free_decoder(decoder);
}

int main(int argc, char **argv) {
	require(argc == 2, "usage: short_traces unspool|libipt");
	bool is_libipt = strcmp(argv[1], "libipt") == 0;
	struct stat info;
	int file = open("bytes", O_RDONLY);
	FILE *index = fopen("index", "r");
	require(file >= 0 && fstat(file, &info) == 0 && index != NULL, "cannot open `bytes` or `index`");
	uint8_t *bytes = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);

	unspool_decoder *decoder;
	require(unspool_new_intel_pt(NULL, &decoder) == UNSPOOL_OK, "cannot make a decoder");
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	pt_iscache_set_limit(cache, 1ull << 32);
	struct pt_image *image = pt_image_alloc(NULL);
	static size_t offsets[MOST_TRACES], sizes[MOST_TRACES];
	size_t traces = 0, offset, size;
	uint64_t address;
	char kind;
	while (traces < MOST_TRACES && fscanf(index, " %c %" SCNu64 " %zu %zu", &kind, &address, &offset, &size) == 4) {
		if (kind == 't') offsets[traces] = offset, sizes[traces++] = size;
		else if (is_libipt) pt_image_add_cached(image, cache, pt_iscache_add_file(cache, "bytes", offset, size, address), NULL);
		else require(unspool_add_code(decoder, address, bytes + offset, size) == UNSPOOL_OK, "cannot add code");
	}
	fclose(index);

	double start = now();
	for (size_t trace = 0; trace < traces; trace++) {
		if (is_libipt) decode_with_libipt(image, bytes + offsets[trace], sizes[trace]);
		else if (unspool_bitmap(decoder, bytes + offsets[trace], sizes[trace], map, CELLS)) require(false, unspool_message());
	}
	double seconds = now() - start;
	int cells = 0;
	for (int cell = 0; cell < CELLS; cell++) cells += map[cell] != 0;
	printf("%f %d\n", seconds, cells);
	return 0;
}

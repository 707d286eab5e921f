/* Sorts random numbers through a comparison callback, and recurses deeper than any return stack. */
#include "system.h"

enum { ROUNDS = 12, COUNT = 48, DEPTH = 80 };

typedef int (*ordering)(unsigned, unsigned);

static unsigned random_state = 7;
static volatile unsigned sink;

static inline unsigned next_random(void)
{
	random_state = random_state * 1664525u + 1013904223u;
	return random_state >> 8;
}

static inline void swap(unsigned *a, unsigned *b)
{
	unsigned held = *a;

	*a = *b;
	*b = held;
}

KEEP static int ascending(unsigned a, unsigned b)
{
	return a < b;
}

KEEP static int descending(unsigned a, unsigned b)
{
	return a > b;
}

KEEP static unsigned partition(unsigned *values, unsigned count, ordering before)
{
	unsigned split = 0;

	for (unsigned i = 0; i + 1 < count; i++)
		if (before(values[i], values[count - 1]))
			swap(&values[i], &values[split++]);
	swap(&values[split], &values[count - 1]);
	return split;
}

KEEP static void quicksort(unsigned *values, unsigned count, ordering before)
{
	if (count < 2)
		return;
	unsigned split = partition(values, count, before);

	quicksort(values, split, before);
	quicksort(values + split + 1, count - split - 1, before);
}

KEEP static void descend(unsigned depth)
{
	if (depth > 0)
		descend(depth - 1);
	sink += depth;
}

KEEP int main(void)
{
	unsigned values[COUNT];

	for (unsigned round = 0; round < ROUNDS; round++) {
		for (unsigned i = 0; i < COUNT; i++)
			values[i] = next_random();
		quicksort(values, COUNT, round % 2 ? descending : ascending);
		descend(DEPTH);
		system_call(SYS_GETPID, 0, 0, 0);
	}
	return 0;
}

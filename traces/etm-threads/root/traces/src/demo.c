/*
 * A toy server with a latency spike. It calls handle_request 200 times. One request, number 137
 * counting from 0, finds the cache stale and rebuilds it, which takes far longer than the others.
 */
#include "system.h"

enum { REQUESTS = 200, STALE_AT = 137, CACHE_SLOTS = 256 };

typedef unsigned (*encoder)(unsigned);

static unsigned cache[CACHE_SLOTS];
static unsigned random_state = 1;

KEEP static unsigned next_random(void)
{
	random_state = random_state * 1664525u + 1013904223u;
	return random_state >> 8;
}

KEEP static unsigned checksum(unsigned value)
{
	unsigned sum = 0;

	for (; value != 0; value >>= 4)
		sum = sum * 31 + (value & 15);
	return sum;
}

KEEP static unsigned fibonacci(unsigned n)
{
	if (n < 2)
		return n;
	return fibonacci(n - 1) + fibonacci(n - 2);
}

KEEP static void rebuild_cache(void)
{
	for (unsigned slot = 0; slot < CACHE_SLOTS; slot++)
		cache[slot] = checksum(next_random());
}

KEEP static unsigned look_up(unsigned id, unsigned key)
{
	if (id == STALE_AT)
		rebuild_cache();
	return cache[key % CACHE_SLOTS];
}

KEEP static unsigned execute(unsigned operation, unsigned value)
{
	switch (operation) {
	case 0:
		return value + 7;
	case 1:
		return fibonacci(4 + value % 4) + value;
	case 2:
		return checksum(value) ^ value;
	case 3:
		return value >> 1;
	case 4:
		return value * 3 + 1;
	case 5:
		return value ^ next_random();
	case 6:
		return ~value;
	default:
		return value - operation;
	}
}

KEEP static unsigned encode_plain(unsigned value)
{
	return value;
}

/* A tail call: this jumps to checksum, which returns to send_reply. */
KEEP static unsigned encode_checked(unsigned value)
{
	return checksum(value | 1);
}

KEEP static void write_byte(char byte)
{
	system_call(SYS_WRITE, 1, (long)&byte, 1);
}

KEEP static unsigned send_reply(encoder encode, unsigned value)
{
	unsigned reply = encode(value);

	if (reply % 8 == 0)
		write_byte('.');
	return reply;
}

KEEP static unsigned handle_request(unsigned id)
{
	unsigned request = next_random();
	unsigned value = execute(request % 8, look_up(id, request) + request / 8);

	return send_reply(request & 64 ? encode_checked : encode_plain, value) != 0;
}

KEEP int main(void)
{
	unsigned answered = 0;

	for (unsigned id = 0; id < REQUESTS; id++)
		answered += handle_request(id);
	return answered == 0;
}

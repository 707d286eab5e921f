// Dies in the way that its argument names, below two calls of descend and an inlined function.
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define INLINED __attribute__((always_inline)) inline

static volatile int sink;
static int *volatile no_data;
static void (*volatile no_code)();

static INLINED int load(const int *from)
{
	return *from; // load
}

KEEP static int forever(int depth)
{
	volatile char frame[4000];

	if (sink != 0)
		return 0;
	frame[0] = depth;
	return forever(depth + 1) + frame[0]; // forever
}

KEEP static void overrun(size_t size)
{
	char name[16];

	memset(name, 'A', size);
	sink = name[sink];
} // overrun

KEEP static void on_signal(int)
{
	_exit(0); // handler
}

KEEP static void die(const char *how)
{
	if (how[0] == 'l')
		sink = load(no_data); // die: load
	if (how[0] == 'c')
		no_code(); // die: call
	if (how[0] == 'a')
		abort(); // die: abort
	if (how[0] == 't')
		throw std::runtime_error(how); // die: throw
	if (how[0] == 'r')
		forever(0); // die: recursion
	if (how[0] == 'o')
		overrun(64); // die: overrun
	if (how[0] == 's') {
		signal(SIGUSR1, on_signal);
		raise(SIGUSR1); // die: signal
	}
	sink = 0;
}

static INLINED void arrive(const char *how)
{
	die(how); // arrive
}

KEEP static void descend(int depth, const char *how)
{
	if (depth == 0)
		arrive(how); // descend: last
	else
		descend(depth - 1, how); // descend
	sink = depth;
}

int main(int, char **argv)
{
	descend(1, argv[1]); // main
	return sink;
}

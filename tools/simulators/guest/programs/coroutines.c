/* Coroutines that all wait at one address, a longjmp into a recursion, and signals on a stack of their own. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#define KEEP static __attribute__((noipa))

enum { COROUTINES = 3, ROUNDS = 120, STACK_BYTES = 1 << 16 };

static ucontext_t scheduler, contexts[COROUTINES];
static char stacks[COROUTINES + 1][STACK_BYTES];
static int running;
static jmp_buf escape;
static volatile unsigned total;

KEEP unsigned mix(unsigned value)
{
	for (int i = 0; i < 40; i++)
		value = value * 31 + total;
	return value;
}

KEEP unsigned mix_next(unsigned value)
{
	return mix(value + 1);
}

KEEP void work(int rounds)
{
	for (int i = 0; i < rounds; i++)
		total += mix_next(i);
}

KEEP void yield(void)
{
	swapcontext(&contexts[running], &scheduler);
	work(3);
}

KEEP void descend(int depth)
{
	if (depth == 0)
		yield();
	else
		descend(depth - 1);
	work(2);
}

KEEP void shallow(void)
{
	for (;;)
		descend(0);
}

KEEP void deep(void)
{
	for (;;)
		descend(4);
}

KEEP void signalled(void)
{
	for (;;) {
		raise(SIGUSR1);
		descend(2);
	}
}

KEEP void on_signal(int number)
{
	work(number);
	total += 1;
}

/* The activation at `catcher` is the one that longjmp comes back to. */
KEEP void recurse(int depth, int catcher)
{
	if (depth == catcher) {
		if (setjmp(escape)) {
			work(8);
			return;
		}
	}
	if (depth > 0)
		recurse(depth - 1, catcher);
	else if (catcher >= 0)
		longjmp(escape, 1);
	total += mix(depth);
}

KEEP void create(int number, void (*body)(void))
{
	getcontext(&contexts[number]);
	contexts[number].uc_stack = (stack_t){ .ss_sp = stacks[number], .ss_size = STACK_BYTES };
	makecontext(&contexts[number], body, 0);
}

KEEP void resume(int number)
{
	running = number;
	swapcontext(&scheduler, &contexts[number]);
	work(2);
}

int main(void)
{
	const stack_t alternate = { .ss_sp = stacks[COROUTINES], .ss_size = STACK_BYTES };
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_ONSTACK };

	sigaltstack(&alternate, NULL);
	sigaction(SIGUSR1, &action, NULL);
	create(0, shallow);
	create(1, deep);
	create(2, signalled);
	for (int round = 0; round < ROUNDS; round++) {
		resume(round * round % 7 % COROUTINES);
		resume(round % COROUTINES);
		if (round % 10 == 0)
			recurse(6, 2 + round / 10 % 3);
	}
	printf("%u\n", total);
	return 0;
}

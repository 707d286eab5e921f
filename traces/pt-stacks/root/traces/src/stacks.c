/*
 * Control flow in which calls and returns do not pair up (x86-64 only).
 *
 * Each at_* function is a marker. It is called from one place, once in each of the ROUNDS rounds,
 * and these functions are live when it runs, innermost first:
 *
 *   at_tail_target       tail_last, try_tail_calls, main, _start   (tail_first and tail_middle jumped away)
 *   at_after_tail        try_tail_calls, main, _start
 *   at_thunk_target      thunk_target, try_retpoline, main, _start
 *   at_after_thunk       try_retpoline, main, _start
 *   at_before_longjmp    dive, dive, dive, dive, try_longjmp, main, _start
 *   at_after_longjmp     try_longjmp, main, _start
 *   at_in_handler        on_signal, raise_signal, try_signal, main, _start
 *                        (the kernel enters on_signal, and it returns to signal_return)
 *   at_after_signal      try_signal, main, _start
 *   at_in_coroutine      produce, coroutine_main                   (on a stack of its own)
 *   at_after_switch      try_coroutine, main, _start
 *   at_bottom            descend 101 times, try_recursion, main, _start
 *   at_after_recursion   try_recursion, main, _start
 *   at_after_own_address try_own_address, main, _start
 */
#include "system.h"

enum { ROUNDS = 20, SYS_SIGACTION = 13, SYS_KILL = 62, SIGUSR1 = 10, SA_RESTORER = 0x04000000 };

static volatile unsigned sink;

/* Work after a call, so that the compiler cannot make it a tail call. */
#define STAY() sink++
#define MARKER(name) KEEP static void name(void) { sink++; }
#define ASSEMBLY(name, body) \
	__asm__(".text\n.type " #name ", @function\n" #name ":\n" body "\n.size " #name ", . - " #name)

MARKER(at_tail_target)
MARKER(at_after_tail)
MARKER(at_thunk_target)
MARKER(at_after_thunk)
MARKER(at_before_longjmp)
MARKER(at_after_longjmp)
MARKER(at_in_handler)
MARKER(at_after_signal)
MARKER(at_in_coroutine)
MARKER(at_after_switch)
MARKER(at_bottom)
MARKER(at_after_recursion)
MARKER(at_after_own_address)

/* Tail calls: a direct one, then an indirect one. */

KEEP static void tail_last(void)
{
	at_tail_target();
	STAY();
}

KEEP static void tail_middle(void (*next)(void))
{
	next();
}

KEEP static void tail_first(void)
{
	tail_middle(tail_last);
}

KEEP static void try_tail_calls(void)
{
	tail_first();
	at_after_tail();
	STAY();
}

/* A retpoline: the compiler calls an __x86_indirect_thunk_*, which "returns" to the target. */

KEEP static void thunk_target(void)
{
	at_thunk_target();
	STAY();
}

KEEP __attribute__((indirect_branch("thunk"))) static void try_retpoline(void (*target)(void))
{
	target();
	at_after_thunk();
	STAY();
}

/* setjmp and longjmp, which ends in an indirect jump as glibc's does. */

static long escape[8];
__attribute__((returns_twice)) int setjmp(long *saved);
__attribute__((noreturn)) void longjmp(long *saved, int value);

ASSEMBLY(setjmp,
	 "mov %rbx, (%rdi); mov %rbp, 8(%rdi); mov %r12, 16(%rdi); mov %r13, 24(%rdi)\n"
	 "mov %r14, 32(%rdi); mov %r15, 40(%rdi); lea 8(%rsp), %rdx; mov %rdx, 48(%rdi)\n"
	 "mov (%rsp), %rdx; mov %rdx, 56(%rdi); xor %eax, %eax; ret");
ASSEMBLY(longjmp,
	 "mov (%rdi), %rbx; mov 8(%rdi), %rbp; mov 16(%rdi), %r12; mov 24(%rdi), %r13\n"
	 "mov 32(%rdi), %r14; mov 40(%rdi), %r15; mov 48(%rdi), %rsp; mov %esi, %eax; jmp *56(%rdi)");

KEEP static void dive(int depth)
{
	if (depth == 0) {
		at_before_longjmp();
		longjmp(escape, 1);
	}
	if (depth > 0)
		dive(depth - 1);
	STAY();
}

KEEP static void try_longjmp(void)
{
	if (setjmp(escape) == 0)
		dive(3);
	at_after_longjmp();
	STAY();
}

/* A signal, delivered on the way back from the system call that sends it. */

void signal_return(void);
ASSEMBLY(signal_return, "mov $15, %eax; syscall");

KEEP static void on_signal(void)
{
	at_in_handler();
	STAY();
}

KEEP static void install_handler(void)
{
	long action[4] = { (long)on_signal, SA_RESTORER, (long)signal_return, 0 };
	register long mask_size __asm__("r10") = 8;
	long number = SYS_SIGACTION;

	__asm__ volatile("syscall" : "+a"(number) : "D"(SIGUSR1), "S"(action), "d"(0), "r"(mask_size) : "rcx", "r11", "memory");
}

KEEP static void raise_signal(void)
{
	system_call(SYS_KILL, system_call(SYS_GETPID, 0, 0, 0), SIGUSR1, 0);
	STAY();
}

KEEP static void try_signal(void)
{
	raise_signal();
	at_after_signal();
	STAY();
}

/* A coroutine: switch_stacks is called on one stack and returns on the other. */

enum { STACK_WORDS = 512, SAVED_REGISTERS = 6 };
static long coroutine_stack[STACK_WORDS] __attribute__((aligned(16)));
static long *main_top, *coroutine_top;
void switch_stacks(long **save, long *resume);

ASSEMBLY(switch_stacks,
	 "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
	 "mov %rsp, (%rdi); mov %rsi, %rsp\n"
	 "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

KEEP static void produce(void)
{
	at_in_coroutine();
	switch_stacks(&coroutine_top, main_top);
	STAY();
}

KEEP static void coroutine_main(void)
{
	for (;;)
		produce();
}

KEEP static void create_coroutine(void)
{
	coroutine_stack[STACK_WORDS - 2] = (long)coroutine_main;
	coroutine_top = &coroutine_stack[STACK_WORDS - 2 - SAVED_REGISTERS];
}

KEEP static void try_coroutine(void)
{
	switch_stacks(&main_top, coroutine_top);
	at_after_switch();
	STAY();
}

/* Deeper than the 64 return addresses that the hardware remembers. */

KEEP static void descend(unsigned depth)
{
	if (depth > 0)
		descend(depth - 1);
	else
		at_bottom();
	STAY();
}

KEEP static void try_recursion(void)
{
	descend(100);
	at_after_recursion();
	STAY();
}

/* A call to the next instruction, which only fetches its address and never returns. */

KEEP static void try_own_address(void)
{
	__asm__ volatile("call 1f\n1: pop %%rax" : : : "rax", "memory");
	at_after_own_address();
	STAY();
}

KEEP int main(void)
{
	install_handler();
	create_coroutine();
	for (unsigned round = 0; round < ROUNDS; round++) {
		try_tail_calls();
		try_retpoline(thunk_target);
		try_longjmp();
		try_signal();
		try_coroutine();
		try_recursion();
		try_own_address();
	}
	return 0;
}

/* All that these programs need of Linux, so that they link with no C library. */

/* Keeps a function whole and under its own name: not inlined, cloned or folded. */
#define KEEP __attribute__((noipa))

#if defined(__x86_64__)
enum { SYS_WRITE = 1, SYS_GETPID = 39, SYS_EXIT = 60 };

static inline long system_call(long number, long a, long b, long c)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
	return number;
}
#elif defined(__i386__)
enum { SYS_WRITE = 4, SYS_GETPID = 20, SYS_EXIT = 1 };

static inline long system_call(long number, long a, long b, long c)
{
	__asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
	return number;
}
#elif defined(__aarch64__)
enum { SYS_WRITE = 64, SYS_GETPID = 172, SYS_EXIT = 93 };

static inline long system_call(long number, long a, long b, long c)
{
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
	return x0;
}
#elif defined(__arm__)
enum { SYS_WRITE = 4, SYS_GETPID = 20, SYS_EXIT = 1 };

static inline long system_call(long number, long a, long b, long c)
{
	register long r7 __asm__("r7") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
	__asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2) : "memory");
	return r0;
}
#endif

int main(void);

void _start(void)
{
	system_call(SYS_EXIT, main(), 0, 0);
	__builtin_unreachable();
}

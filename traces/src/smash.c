/*
 * A parser of nested lists that dies of a smashed stack. Its last name, four lists deep, is too long for the buffer
 * in add_name. That overwrites the return address, so add_name returns to 0x414141414141 and gets SIGSEGV.
 */
#include "system.h"

#define INLINED __attribute__((always_inline)) inline

static const char *cursor = "(one (two three) (four (five (six AAAAAAAAAAAAAAAAAAAAAAAAAAAAAA))))";
static unsigned total;

KEEP static unsigned hash(const char *text)
{
	unsigned sum = 0;

	while (*text != 0)
		sum = sum * 31 + *text++;
	return sum;
}

static INLINED void copy_word(char *to)
{
	while (*cursor >= 'A')
		*to++ = *cursor++;
	*to = 0;
}

KEEP static void add_name(void)
{
	char name[16];

	copy_word(name);
	total += hash(name);
}

KEEP static unsigned parse_list(void);

static INLINED unsigned parse_item(void)
{
	if (*cursor == '(')
		return parse_list();
	add_name();
	return 1;
}

KEEP static unsigned parse_list(void)
{
	unsigned names = 0;

	do {
		cursor++;
		names += parse_item();
	} while (*cursor == ' ');
	cursor++;
	return names;
}

KEEP int main(void)
{
	system_call(SYS_WRITE, 1, (long)"parsing\n", 8);
	return parse_list() == 0;
}

/*
 * An order book with a latency spike in inlined code. Book::submit is called 300 times. Cancelled orders stay in the
 * book until it is full, so one call, the 257th, has to compact it. Book::insert and Book::compact are inlined.
 */
extern "C" {
#include "system.h"
}

#define INLINED __attribute__((always_inline)) inline

namespace ex {

enum { ORDERS = 300, CAPACITY = 256, LEVELS = 16 };

struct Order {
	unsigned id;
	unsigned price;
	unsigned quantity;
};

unsigned last_published;

KEEP void publish(unsigned id)
{
	last_published = id;
}

template <typename Value> INLINED Value clamp(Value value, Value low, Value high)
{
	return value < low ? low : value > high ? high : value;
}

template <typename Volume> class Book {
public:
	KEEP Volume submit(const Order &order)
	{
		unsigned level = level_of(order.price);

		insert(order);
		volumes[level] += order.quantity;
		publish(order.id);
		return volumes[level];
	}

	KEEP void cancel_last()
	{
		Order &order = orders[count - 1];

		volumes[level_of(order.price)] -= order.quantity;
		order.quantity = 0;
	}

private:
	static INLINED unsigned level_of(unsigned price)
	{
		return clamp(price, 100u, 100u + LEVELS - 1) - 100;
	}

	INLINED void insert(const Order &order)
	{
		if (count == CAPACITY)
			compact();
		orders[count++] = order;
	}

	INLINED void compact()
	{
		unsigned kept = 0;

		for (unsigned index = 0; index < count; index++)
			if (orders[index].quantity != 0)
				orders[kept++] = orders[index];
		count = kept;
	}

	Order orders[CAPACITY];
	Volume volumes[LEVELS];
	unsigned count;
};

INLINED Order next_order(unsigned id, unsigned &state)
{
	state = state * 1664525u + 1013904223u;
	return { id, 96 + (state >> 8) % 24, 1 + (state >> 24) };
}

Book<unsigned long> book;

} // namespace ex

KEEP int main()
{
	unsigned state = 1;
	unsigned long volume = 0;

	system_call(SYS_WRITE, 1, (long)"open\n", 5);
	for (unsigned id = 0; id < ex::ORDERS; id++) {
		volume += ex::book.submit(ex::next_order(id, state));
		if (id % 4 == 3)
			ex::book.cancel_last();
	}
	return volume == 0;
}

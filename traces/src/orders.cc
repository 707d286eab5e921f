// A small exchange: it parses orders, matches them in a book for each symbol, and keeps a journal of the trades.
// It uses the standard containers, so it has long names and much inlined code. One of its 160 orders settles the day.

#include <algorithm>
#include <charconv>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

extern "C" {
#include "system.h"

// What the containers need of the C library.
KEEP void *memmove(void *to, const void *from, size_t size)
{
	auto *out = static_cast<volatile char *>(to);
	auto *in = static_cast<const char *>(from);
	for (size_t step = 0; step < size; step++) {
		size_t index = to < from ? step : size - 1 - step;
		out[index] = in[index];
	}
	return to;
}

KEEP void *memcpy(void *to, const void *from, size_t size)
{
	return memmove(to, from, size);
}

KEEP int memcmp(const void *one, const void *other, size_t size)
{
	auto *left = static_cast<const unsigned char *>(one), *right = static_cast<const unsigned char *>(other);
	for (size_t index = 0; index < size; index++)
		if (left[index] != right[index])
			return left[index] - right[index];
	return 0;
}
}

void std::__throw_length_error(const char *) { __builtin_trap(); }
void std::__throw_logic_error(const char *) { __builtin_trap(); }

namespace exchange {

alignas(16) static char arena[1 << 20];
static size_t arena_used;

KEEP void *reserve(size_t bytes)
{
	return arena + std::exchange(arena_used, arena_used + (bytes + 15) / 16 * 16);
}

template <class T> struct Arena {
	using value_type = T;
	Arena() = default;
	template <class U> Arena(const Arena<U> &) {}
	T *allocate(size_t count) { return static_cast<T *>(reserve(count * sizeof(T))); }
	void deallocate(T *block, size_t) { *reinterpret_cast<volatile char *>(block) = 0; }
	bool operator==(const Arena &) const = default;
};

using Text = std::basic_string<char, std::char_traits<char>, Arena<char>>;
template <class T> using List = std::vector<T, Arena<T>>;
template <class Key, class T, class Less = std::less<Key>> using Map = std::map<Key, T, Less, Arena<std::pair<const Key, T>>>;

struct Order {
	Text symbol;
	bool buys;
	unsigned price, quantity;
};

struct Trade {
	unsigned price, quantity;
};

template <class Better> class Side {
	Map<unsigned, List<unsigned>, Better> levels;

public:
	void rest(const Order &order) { levels[order.price].push_back(order.quantity); }

	KEEP void match(Order &order, List<Trade> &trades)
	{
		while (order.quantity && !levels.empty() && !Better()(order.price, levels.begin()->first)) {
			auto &[price, queue] = *levels.begin();
			unsigned filled = std::min(order.quantity, queue.front());
			trades.push_back({price, filled});
			order.quantity -= filled;
			if ((queue.front() -= filled) == 0)
				queue.erase(queue.begin());
			if (queue.empty())
				levels.erase(levels.begin());
		}
	}
};

struct Book {
	Side<std::greater<unsigned>> bids;
	Side<std::less<unsigned>> asks;

	KEEP void submit(Order &order, List<Trade> &trades)
	{
		order.buys ? asks.match(order, trades) : bids.match(order, trades);
		if (order.quantity)
			order.buys ? bids.rest(order) : asks.rest(order);
	}
};

static unsigned take_number(std::string_view &line)
{
	unsigned number = 0;
	line.remove_prefix(std::from_chars(line.begin(), line.end(), number).ptr - line.begin() + 1);
	return number;
}

KEEP Order parse(std::string_view line)
{
	Text symbol(line.data() + 1, 4);
	bool buys = line[0] == 'B';
	line.remove_prefix(5);
	unsigned price = take_number(line);
	return {std::move(symbol), buys, price, take_number(line)};
}

class Engine {
	Map<Text, Book> books;
	List<Trade> journal;

	KEEP void settle()
	{
		std::sort(journal.begin(), journal.end(), [](Trade one, Trade other) { return one.price < other.price; });
		books.clear();
	}

public:
	KEEP void handle(std::string_view line, bool closes)
	{
		Order order = parse(line);
		books[order.symbol].submit(order, journal);
		if (closes)
			settle();
	}
};

KEEP Text receive(unsigned &seed)
{
	static constexpr char symbols[][5] = {"ACME", "BOLT", "CORE", "DUNE"};
	auto random = [&](unsigned limit) { return ((seed = seed * 1103515245 + 12345) >> 16) % limit; };
	Text line(random(2) ? "B" : "S", 1);
	line.append(symbols[random(4)], 4);
	for (unsigned number : {990 + random(20), 1 + random(300)}) {
		char digits[12];
		line.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr - digits).push_back(' ');
	}
	return line;
}

} // namespace exchange

int main()
{
	// The simulator's threads start here.
	system_call(SYS_GETPID, 0, 0, 0);
	exchange::Engine engine;
	unsigned seed = 1;
	for (int count = 0; count < 160; count++)
		engine.handle(exchange::receive(seed), count == 120);
	return 0;
}

// Counts and sorts words with the standard library, whose templates and lambdas nest deeply once they are inlined.
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Random {
	unsigned state;

	unsigned below(unsigned limit)
	{
		state = state * 1664525u + 1013904223u;
		return (state >> 8) % limit;
	}
};

std::string make_word(Random &random)
{
	std::string word;

	std::generate_n(std::back_inserter(word), 1 + random.below(3), [&] { return 'a' + random.below(4); });
	return word;
}

unsigned long fibonacci(unsigned long n)
{
	return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

unsigned long checked(unsigned long count)
{
	if (count > 16)
		throw std::out_of_range("too common");
	return count;
}

} // namespace

int main(int argc, char **)
{
	Random random = { static_cast<unsigned>(argc) };
	std::map<std::string, unsigned long> counts;
	unsigned long total = 0;

	for (int index = 0; index < 200; index++)
		counts[make_word(random)]++;
	std::vector<std::pair<std::string, unsigned long>> ranked(counts.begin(), counts.end());
	std::sort(ranked.begin(), ranked.end(), [](const auto &a, const auto &b) { return a.second > b.second; });
	for (const auto &entry : ranked) {
		try {
			total += fibonacci(checked(entry.second) % 8);
		} catch (const std::out_of_range &) {
			total++;
		}
	}
	return total == 0;
}

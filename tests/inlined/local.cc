// GCC gives no linkage name to what is local to its file.
volatile int sum;
namespace a { static inline void work(int x) { sum = sum + x; } }
namespace b { static inline void work(int x) { sum = sum ^ x; } }
namespace { struct Worker { void run(int x) { sum = sum - x; } }; }

__attribute__((noinline)) void step(int x) {
  a::work(x);
  if (x % 2) b::work(x);
  if (x % 5 == 0) Worker().run(x);
}

int main(int, char **words) {
  sum = __builtin_strlen(words[0]);
  for (int x = 0; x < 100; x++) step(x);
}

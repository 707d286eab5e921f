// GCC moves the multiplication of line 9 ahead of the loop on line 8.
volatile int sum;

__attribute__((noinline)) void step(int x, int y) {
  int round = 0;
  do {
    sum = round;
    for (int turn = x == 30 ? 1000 : 1; turn > 0; turn--) sum = sum + turn;
    sum = x * y;
  } while (++round < y);
}

static inline void store(int x) {
  sum = x;
  sum = -x;
}

__attribute__((noinline)) void repeat(int turns) {
  while (turns > 0) {
    sum = turns--;
  }
  store(1);
  store(2);
  store(3);
}

int main(int count, char **) {
  for (int x = 0; x < 50; x++) step(x, count);
  for (int x = 0; x < 50; x++) repeat(3 + count);
}

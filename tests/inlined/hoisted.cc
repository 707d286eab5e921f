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

int main(int count, char **) {
  for (int x = 0; x < 50; x++) step(x, count);
}

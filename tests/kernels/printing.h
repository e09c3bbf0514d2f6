// Calls of printf that both a kernel and the host make.
#define PRINT_ALL(n) \
  printf("plain, 100%% text\n"); \
  printf("%d|%5d|%-5d|%+05d|%u|%x|%#X|%#o|%c|%.3d\n", -n, n, n, n, -n, -n, 255u * n, n, 'a' + n % 26, n); \
  printf("%hhd %hhu %hd %hu %ld %lu %lx\n", (char)(n * 50), (unsigned char)(n * 50), (short)(n * -9000), \
         (unsigned short)(n * 9000), -5000000000L * n, 5000000000UL * n, 0xfedcba9876543210UL + n); \
  printf("%f %.2f %10.3e %G %a %-8.1f|%#.0f %f\n", n / 8.0, n / -4.0f, 1e100 * n, 1e-10 * n, 0.75 * n, 2.5, 3.0, \
         (double)__builtin_inff()); \
  printf("[%s] [%12s] [%-12s] [%.3s] %d: a colon\t%s\n", "words", "right", "sinister!", "shortened", n, \
         "a string so long that it takes more than the fifty-six bytes of one packet");

// What OpenCL lacks. And there, LLVM 22 leaves out the end of a string whose length is a multiple of 4.
#define PRINT_MORE(n) \
  printf("%*d|%-*.*f|%*s|%.*s|%zu %lld %p\n", n + 2, n, 9, n % 4, 1.0 / 3, -6, "ab", n % 5, "abcdef", sizeof(long), -7LL * n, \
         (void *)(0x1000L + n)); \
  printf("%s|%s|%s|%d\n", "", "four", "eight ch", n); \
  printf(n % 2 ? "odd %d\n" : "even, with a format that is no constant: %d\n", n);

#include "printing.h"

kernel void formats(int n) { PRINT_ALL(n) }

kernel void vectors(int n) {
  printf("%v4hld %.1v2hlf %v3hhx %v2ld %v2hd\n", (int4)(1, -2, 3, n), (float2)(0.5f, n), (uchar3)(10, 11, n), (long2)(-1, n),
         (short2)(-3, n));
}

// One of several translation units, each compiled with its own UNIT.
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#define JOINED(a, b) a##b
#define NUMBERED(name, unit) JOINED(name, unit)

namespace math {
template <typename T, int N> __global__ void scale(T *values, T by) { values[threadIdx.x] *= by * N; }
}
static __global__ void mark(int *out) { *out = UNIT; }
__global__ void NUMBERED(only_in_, UNIT)(const __half *in, unsigned long *out, short offset) { *out = UNIT + offset; }

void NUMBERED(launch_, UNIT)() {
  math::scale<float, 2><<<1, 1>>>(nullptr, 0);
  math::scale<double, UNIT><<<1, 1>>>(nullptr, 0);
  mark<<<1, 1>>>(nullptr);
}

#if UNIT == 1
int main() {}
#endif

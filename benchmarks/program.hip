// What benchmarks/app.py times. Each mode prints its figures as NAME VALUE lines.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#define OK(call) if (call) exit(2)

__global__ void count(int *total) {
  if (!threadIdx.x) ++*total;
}

template <class Work> double best_seconds(Work work) {
  double best = 1e9;
  for (int round = 0; round < 7; round++) {
    auto start = std::chrono::steady_clock::now();
    work();
    OK(hipDeviceSynchronize());
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

void copies() {
  const size_t size = 256 << 20;
  std::vector<char> first(size, 1), second(size, 2);
  char *one, *other, *pinned;
  OK(hipMalloc(&one, size) || hipMalloc(&other, size) || hipHostMalloc(&pinned, size));
  double plain = best_seconds([&] { memcpy(second.data(), first.data(), size); });
  auto report = [&](const char *name, auto work) { printf("%s %.2f\n", name, plain / best_seconds([&] { OK(work()); })); };
  report("fill", [&] { return hipMemset(one, 7, size); });
  report("fill-words", [&] { return hipMemsetD32(one, 0x01020304, size / 4); });
  report("to-device", [&] { return hipMemcpy(one, first.data(), size, hipMemcpyHostToDevice); });
  report("on-device", [&] { return hipMemcpy(other, one, size, hipMemcpyDeviceToDevice); });
  report("to-host", [&] { return hipMemcpy(second.data(), other, size, hipMemcpyDeviceToHost); });
  report("to-pinned", [&] { return hipMemcpy(pinned, other, size, hipMemcpyDeviceToHost); });
  report("from-pinned", [&] { return hipMemcpy(one, pinned, size, hipMemcpyHostToDevice); });
  if (second != first) exit(1);
}

long emulators_megabytes() {
  long size, resident;
  std::ifstream("/proc/" + std::to_string(getppid()) + "/statm") >> size >> resident;
  return resident >> 8;
}

void launches(int number) {
  int *total, got;
  OK(hipMalloc(&total, sizeof got) || hipMemset(total, 0, sizeof got));
  auto start = std::chrono::steady_clock::now();
  for (int nth = 1; nth <= number; nth++) {
    count<<<1, 64>>>(total);
    if (number < 10 || nth % (number / 10)) continue;
    OK(hipDeviceSynchronize());
    if (nth == number / 10 || nth == number) printf("MiB-after-%d %ld\n", nth, emulators_megabytes());
  }
  OK(hipMemcpy(&got, total, sizeof got, hipMemcpyDeviceToHost));
  printf("microseconds-each %.0f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() * 1e6 / number);
  if (got != number) exit(1);
}

int main(int, char **words) { words[1] == std::string("copies") ? copies() : launches(atoi(words[1])); }

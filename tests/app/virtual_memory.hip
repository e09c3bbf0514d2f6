// Each scene exits with 0 if HIP behaves as its manual says.
#include <hip/hip_runtime.h>

#include <cstring>
#include <vector>

#define CHECK(call) \
  if ((call) != hipSuccess) return printf("%s failed\n", #call), 2

constexpr int WORDS = 1 << 19, BYTES = 4 * WORDS;

__global__ void count(int *words) { words[blockIdx.x * 256 + threadIdx.x] = blockIdx.x * 256 + threadIdx.x; }

bool counts(const int *words, int size, int first) {
  for (int nth = 0; nth < size; nth++)
    if (words[nth] != first + nth) return false;
  return true;
}

int graph() {
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t executable;
  int *words, *host;
  CHECK(hipHostMalloc(&host, 1024));
  CHECK(hipStreamCreate(&stream));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  CHECK(hipMallocAsync(&words, 1024, stream));
  count<<<1, 256, 0, stream>>>(words);
  CHECK(hipMemcpyAsync(host, words, 1024, hipMemcpyDeviceToHost, stream));
  CHECK(hipFreeAsync(words, stream));
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (int launch = 0; launch < 2; launch++) {
    memset(host, 0, 1024);
    CHECK(hipGraphLaunch(executable, stream));
    CHECK(hipStreamSynchronize(stream));
    if (!counts(host, 256, 0)) return 1;
  }
  return 0;
}

// Two pieces lie side by side, and then the second moves to the place of the first.
int pieces(bool uses_the_gap) {
  hipMemAllocationProp kind{.type = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, 0}};
  hipMemAccessDesc access{kind.location, hipMemAccessFlagsProtReadWrite};
  hipMemGenericAllocationHandle_t handles[2];
  std::vector<int> host(2 * WORDS);
  int *words;
  CHECK(hipMemAddressReserve((void **)&words, 2 * BYTES, 0, nullptr, 0));
  for (int nth = 0; nth < 2; nth++) {
    CHECK(hipMemCreate(&handles[nth], BYTES, &kind, 0));
    CHECK(hipMemMap(words + nth * WORDS, BYTES, 0, handles[nth], 0));
  }
  CHECK(hipMemSetAccess(words, 2 * BYTES, &access, 1));
  count<<<2 * WORDS / 256, 256>>>(words);
  CHECK(hipMemcpy(host.data(), words, 2 * BYTES, hipMemcpyDeviceToHost));
  if (!counts(host.data(), 2 * WORDS, 0)) return 1;
  for (int nth = 0; nth < 2; nth++) CHECK(hipMemUnmap(words + nth * WORDS, BYTES));
  CHECK(hipMemMap(words, BYTES, 0, handles[1], 0));
  CHECK(hipMemSetAccess(words, BYTES, &access, 1));
  if (uses_the_gap) count<<<1, 256>>>(words + WORDS);
  CHECK(hipMemcpy(host.data(), words, BYTES, hipMemcpyDeviceToHost));
  CHECK(hipMemUnmap(words, BYTES));
  for (auto handle : handles) CHECK(hipMemRelease(handle));
  CHECK(hipMemAddressFree(words, 2 * BYTES));
  return !counts(host.data(), WORDS, WORDS);
}

int main(int, char **words) { return strcmp(words[1], "graph") ? pieces(!strcmp(words[1], "gap")) : graph(); }

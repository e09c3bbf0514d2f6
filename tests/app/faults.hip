// Faulty uses of HIP. Tests find the line to blame by the word in its comment.
#include "scenes.h"

#include <unistd.h>

namespace faulty {
__global__ void store(char *out, int at) { out[at] = 1; }  // STORE
__global__ void twice(int *out, const int *in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }  // TWICE
__global__ void collide(int *out) { out[threadIdx.x] = blockIdx.x; }  // COLLIDE
__global__ void trap() { __builtin_trap(); }  // TRAP
__global__ void insist(int value) { assert(value == 1); }
__global__ void spin(volatile int *flag) { while (!*flag) {} }  // SPIN
__global__ void unsupported() { asm volatile("s_sendmsghalt 1"); }
__global__ void toil(unsigned *out) {
    unsigned state = 1;
    for (uint64_t round = 0; round < 1ul << 50; round++) state = state * state + threadIdx.x;
    out[threadIdx.x] = state;
}
}  // namespace faulty
using namespace faulty;

// HIP either aborts, or fails the call.
static void finish() {
    hipError_t status = hipDeviceSynchronize();
    puts(status ? "failed" : "succeeded");
    exit(status != hipSuccess);
}

SCENE(overrun) {
    char *data = on_device<char>(1001);
    store<<<1, 1>>>(data, 1000);
    store<<<1, 1>>>(data, 1001);
    finish();
}

SCENE(over_read) {
    char *in = on_device<char>(255);
    HIP(hipMemset(in, 0, 255));
    twice<<<1, 64>>>(on_device(64), (int *)in);
    finish();
}

SCENE(load_after_unregistering) {
    int *in = new int[64](), *out = on_device(64);
    HIP(hipHostRegister(in, 256, hipHostRegisterDefault));
    twice<<<1, 64>>>(out, in);
    HIP(hipHostUnregister(in));
    twice<<<1, 64>>>(out, in);
    finish();
}

SCENE(use_after_free) {
    char *data = on_device<char>(16);
    HIP(hipFree(data));
    on_device<char>(16);
    store<<<1, 1>>>(data, 3);
    finish();
}

SCENE(use_of_freed_host_memory) {
    char *data = pinned<char>(16);
    HIP(hipHostFree(data));
    pinned<char>(16);
    store<<<1, 1>>>(data, 3);
    finish();
}

SCENE(use_of_plain_host_memory) {
    store<<<1, 1>>>(new char[16], 3);
    finish();
}

SCENE(unwritten) {
    int *in = on_device(64), *out = on_device(64);
    HIP(hipMemset(in, 0, 252));
    for (int round = 0; round < 3; round++) twice<<<1, 64>>>(out, in);
    finish();
}

SCENE(unwritten_copy) {
    int *in = on_device(64), *copy = on_device(64), *out = on_device(64);
    HIP(hipMemset(copy, 0, 256));
    twice<<<1, 64>>>(out, copy);
    HIP(hipMemcpy(copy, in, 256, hipMemcpyDeviceToDevice));
    twice<<<1, 64>>>(out, copy);
    finish();
}

SCENE(unwritten_rows) {
    int *in = on_device(64), *copy = on_device(64), *out = on_device(64);
    HIP(hipMemset(copy, 0, 256));
    twice<<<1, 64>>>(out, copy);
    HIP(hipMemcpy2D(copy, 64, in, 32, 16, 4, hipMemcpyDeviceToDevice));
    twice<<<1, 64>>>(out, copy);
    finish();
}

SCENE(race) {
    collide<<<2, 64>>>(on_device(64));
    finish();
}

SCENE(race_in_host_memory) {
    collide<<<2, 64>>>(pinned(64));
    finish();
}

SCENE(trap) {
    trap<<<1, 1>>>();
    finish();
}

SCENE(assertion) {
    insist<<<1, 1>>>(1);
    insist<<<1, 1>>>(2);
    finish();
}

SCENE(spin) {
    int *flag = pinned(1);
    *flag = 0;
    spin<<<1, 64>>>(flag);
    finish();
}

SCENE(watched_spin) {
    int *flag = pinned(1);
    *flag = 0;
    spin<<<1, 64>>>(flag);
    while (hipStreamQuery(nullptr) == hipErrorNotReady) usleep(1000);
}

SCENE(kernels_that_need_each_other) {
    hipStream_t other;
    HIP(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
    int *flag = pinned(1);
    *flag = 0;
    spin<<<1, 64>>>(flag);
    usleep(100000);
    store<<<1, 1, 0, other>>>((char *)flag, 0);
    finish();
}

SCENE(unsupported) {
    unsupported<<<1, 1>>>();
    finish();
}

SCENE(toil) {
    toil<<<1, 64>>>(on_device<unsigned>(64));
    usleep(500000);
    printf("%d\n", getpid());
    fflush(stdout);
    finish();
}

SCENE(forgotten_overrun) {
    store<<<1, 1>>>(on_device<char>(1), 1);
    _Exit(0);
}

SCENE(early_exit) {
    char *data = on_device<char>(1);
    store<<<1, 1>>>(data, 0);
    HIP(hipDeviceSynchronize());
    toil<<<1, 64>>>(on_device<unsigned>(64));
    store<<<1, 1>>>(data, 1);
    _Exit(0);
}

SCENE(sharing) {
    hipIpcMemHandle_t handle;
    HIP(hipIpcGetMemHandle(&handle, on_device(64)));
}

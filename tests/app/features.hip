// Correct uses of HIP. Each scene checks its own results.
#include "scenes.h"

#include <hip/hip_cooperative_groups.h>
#include <hip/hiprtc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

__device__ int own_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__global__ void count_from(int *out, int first) { out[own_index()] = first + own_index(); }
__global__ void add(int *data, int amount) { data[own_index()] += amount; }

static void expect_count(const int *data, int count, int first) {
    for (int value : fetched(data, count)) EXPECT(value == first++);
}

static hipStream_t new_stream() {
    hipStream_t stream;
    HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

SCENE(threads) {
    std::vector<std::thread> threads;
    for (int number = 0; number < 6; number++)
        threads.emplace_back([number] {
            hipStream_t stream = new_stream();
            for (int round = 0; round < 5; round++) {
                int *data = on_device(128);
                count_from<<<2, 64, 0, stream>>>(data, number);
                add<<<2, 64, 0, stream>>>(data, round);
                HIP(hipStreamSynchronize(stream));
                expect_count(data, 128, number + round);
                HIP(hipFree(data));
            }
            HIP(hipStreamDestroy(stream));
        });
    for (auto &thread : threads) thread.join();
}

SCENE(events) {
    hipStream_t first = new_stream(), second = new_stream();
    hipEvent_t start, end;
    HIP(hipEventCreate(&start));
    HIP(hipEventCreate(&end));
    int *data = on_device(64), *amount = pinned(1);
    auto began = std::chrono::steady_clock::now();
    HIP(hipEventRecord(start, first));
    HIP(hipLaunchHostFunc(first, [](void *word) { usleep(30000), *(int *)word = 5; }, amount));
    count_from<<<1, 64, 0, first>>>(data, 1);
    HIP(hipEventRecord(end, first));
    HIP(hipStreamWaitEvent(second, end));
    add<<<1, 64, 0, second>>>(data, 2);
    HIP(hipStreamAddCallback(second, [](hipStream_t, hipError_t, void *word) { *(int *)word *= 2; }, amount, 0));
    HIP(hipStreamSynchronize(second));
    float elapsed;
    HIP(hipEventElapsedTime(&elapsed, start, end));
    std::chrono::duration<float, std::milli> whole = std::chrono::steady_clock::now() - began;
    EXPECT(*amount == 10 && elapsed > 0 && elapsed < whole.count());
    expect_count(data, 64, 3);
}

SCENE(stream_values) {
    hipStream_t first = new_stream(), second = new_stream();
    int *data = on_device(64);
    uint64_t *gate, *flag = pinned<uint64_t>(1);
    HIP(hipExtMallocWithFlags((void **)&gate, 8, hipMallocSignalMemory));
    *gate = *flag = 0;
    HIP(hipStreamWaitValue64(first, gate, 7, hipStreamWaitValueEq));
    add<<<1, 64, 0, first>>>(data, 2);
    HIP(hipStreamWaitValue32(second, flag, 1, hipStreamWaitValueGte));
    count_from<<<1, 64, 0, second>>>(data, 1);
    HIP(hipStreamWriteValue64(second, gate, 7, 0));
    usleep(20000);
    EXPECT(hipStreamQuery(first) == hipErrorNotReady && hipStreamQuery(second) == hipErrorNotReady);
    *flag = 3;
    HIP(hipStreamSynchronize(first));
    expect_count(data, 64, 3);
}

SCENE(graphs) {
    hipStream_t stream = new_stream();
    int *data = on_device(64), *result = pinned(64);
    hipGraph_t graph;
    hipGraphExec_t ready;
    count_from<<<1, 64, 0, stream>>>(data, 0);
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    add<<<1, 64, 0, stream>>>(data, 1);
    add<<<1, 64, 0, stream>>>(data, 10);
    HIP(hipMemcpyAsync(result, data, 256, hipMemcpyDeviceToHost, stream));
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    for (int round = 0; round < 3; round++) HIP(hipGraphLaunch(ready, stream));
    HIP(hipStreamSynchronize(stream));
    expect_count(result, 64, 33);
    HIP(hipGraphExecDestroy(ready));
}

SCENE(pools) {
    hipStream_t stream = new_stream();
    for (int round = 0; round < 3; round++) {
        int *data;
        HIP(hipMallocAsync(&data, 256, stream));
        count_from<<<1, 64, 0, stream>>>(data, round);
        HIP(hipStreamSynchronize(stream));
        expect_count(data, 64, round);
        HIP(hipFreeAsync(data, stream));
    }
}

// It must come first, as a process that has used the GPU cannot hand it to a child.
SCENE(children) {
    pid_t child = fork();
    scene_pools();
    if (!child) exit(0);
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    EXPECT(system("true") == 0);
}

__global__ void gather_box(char *out, hipPitchedPtr box) {
    out[own_index()] = ((char *)box.ptr)[blockIdx.x * box.pitch + threadIdx.x];
}

SCENE(boxes) {
    const int width = 21, height = 5, depth = 3, size = width * height * depth;
    std::vector<char> source(size), expected(size, 9), back(size);
    for (int index = 0; index < size; index++) source[index] = index % 101;
    hipPitchedPtr box, other;
    hipExtent whole = make_hipExtent(width, height, depth);
    HIP(hipMalloc3D(&box, whole));
    HIP(hipMalloc3D(&other, whole));
    HIP(hipMemset3D(box, 9, whole));
    hipMemcpy3DParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(source.data(), width, width, height), copy.dstPtr = box;
    copy.srcPos = {1, 1, 0}, copy.dstPos = {2, 0, 1}, copy.extent = {17, 3, 2}, copy.kind = hipMemcpyHostToDevice;
    HIP(hipMemcpy3D(&copy));
    for (int z = 0; z < 2; z++)
        for (int y = 0; y < 3; y++)
            for (int x = 0; x < 17; x++)
                expected[((z + 1) * height + y) * width + x + 2] = source[(z * height + y + 1) * width + x + 1];
    HIP(hipMemset2D(box.ptr, box.pitch, 4, 3, 2));
    for (int index : {0, 1, 2, width, width + 1, width + 2}) expected[index] = 4;
    HIP(hipMemcpy2D(other.ptr, other.pitch, box.ptr, box.pitch, width, height * depth, hipMemcpyDeviceToDevice));
    HIP(hipMemcpy2D(back.data(), width, other.ptr, other.pitch, width, height * depth, hipMemcpyDeviceToHost));
    char *out = on_device<char>(size);
    gather_box<<<height * depth, width>>>(out, other);
    EXPECT(back == expected && fetched(out, size) == expected);
}

__device__ int total = 5;
__constant__ int factors[2];
__managed__ int shared_total = 1;
__global__ void use_variables() { total += factors[0] * factors[1], shared_total += total; }

SCENE(variables) {
    int values[] = {3, 4}, result;
    HIP(hipMemcpyToSymbol(factors, values, sizeof values));
    use_variables<<<1, 1>>>();
    HIP(hipMemcpyFromSymbol(&result, total, sizeof result));
    EXPECT(result == 17 && shared_total == 18);
}

SCENE(compilation) {
    hiprtcProgram program;
    const char *source = "extern \"C\" __global__ void triple(int *out) { out[threadIdx.x] = 3 * threadIdx.x; }";
    EXPECT(!hiprtcCreateProgram(&program, source, "triple.hip", 0, nullptr, nullptr));
    EXPECT(!hiprtcCompileProgram(program, 0, nullptr));
    size_t size;
    EXPECT(!hiprtcGetCodeSize(program, &size));
    std::vector<char> code(size);
    EXPECT(!hiprtcGetCode(program, code.data()));
    for (int round = 0; round < 3; round++) {
        hipModule_t module;
        hipFunction_t kernel;
        int *out = on_device(64);
        void *arguments[] = {&out};
        HIP(hipModuleLoadData(&module, code.data()));
        HIP(hipModuleGetFunction(&kernel, module, "triple"));
        HIP(hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr));
        EXPECT(fetched(out, 64)[63] == 189);
        HIP(hipModuleUnload(module));
    }
}

__global__ void copy_some(int *out, const int *in) {
    if (threadIdx.x % 3) out[threadIdx.x] = in[threadIdx.x] + 1;
}

SCENE(host_memory) {
    int *managed, *registered = new int[64], *out = on_device(64);
    HIP(hipMallocManaged(&managed, 256));
    HIP(hipHostRegister(registered, 256, hipHostRegisterDefault));
    for (int *data : {pinned(64), managed, registered})
        for (int round = 1; round < 3; round++) {
            for (int index = 0; index < 64; index++) data[index] = index + round;
            add<<<1, 64>>>(data, 100);
            copy_some<<<1, 64>>>(out, data);
            HIP(hipDeviceSynchronize());
            for (int index = 0; index < 64; index++) EXPECT(data[index] == index + round + 100);
            EXPECT(fetched(out, 64)[62] == 163 + round);
        }
    HIP(hipHostUnregister(registered));
}

__global__ void add_through(int **pointer) { (*pointer)[threadIdx.x] += 1; }

SCENE(registered_behind_a_pointer) {
    std::vector<int> large(8 << 20, 7);
    int **pointer = pinned<int *>(1);
    *pointer = &large[5 << 20];
    HIP(hipHostRegister(large.data(), large.size() * sizeof(int), hipHostRegisterDefault));
    add_through<<<1, 64>>>(pointer);
    HIP(hipDeviceSynchronize());
    EXPECT((*pointer)[-1] == 7 && (*pointer)[63] == 8 && (*pointer)[64] == 7);
    HIP(hipHostUnregister(large.data()));
}

// The host answers each question in words[0] with a number in words[2], and then repeats the question in words[1].
__global__ void converse(int *words, int *out, bool counts_polls) {
    int sum = 0, polls = 0;
    for (int question = 1; question <= 5; question++) {
        __hip_atomic_store(words, question, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
        while (__hip_atomic_load(words + 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM) != question)
            polls += counts_polls;
        sum += words[2];
    }
    out[0] = sum, out[1] = polls;
}

static void answer(int *words, bool counts_polls, int pause) {
    int *out = on_device(2);
    words[0] = words[1] = 0;
    converse<<<1, 1, 0, new_stream()>>>(words, out, counts_polls);
    for (int question = 1; question <= 5; question++) {
        while (__atomic_load_n(words, __ATOMIC_ACQUIRE) != question) usleep(100);
        if (question == 2) on_device(1), sleep(pause);
        words[2] = question * question;
        __atomic_store_n(words + 1, question, __ATOMIC_RELEASE);
    }
    HIP(hipDeviceSynchronize());
    EXPECT(fetched(out, 1)[0] == 55);
}

SCENE(conversation) {
    int *registered = new int[3];
    HIP(hipHostRegister(registered, 12, hipHostRegisterDefault));
    answer(pinned(3), false, 0);
    answer(pinned(3), true, 0);
    answer(registered, false, 0);
    HIP(hipHostUnregister(registered));
}

__global__ void await(volatile int *flag, int *out) {
    while (!*flag) {}
    *out = *flag;
}

SCENE(release_by_another_stream) {
    int *flag = on_device(1), *out = on_device(1), *value = pinned(1);
    hipStream_t first = new_stream(), second = new_stream();
    for (*value = 1; *value < 3; ++*value) {
        HIP(hipMemset(flag, 0, 4));
        HIP(hipDeviceSynchronize());
        await<<<1, 1, 0, first>>>(flag, out);
        usleep(50000);
        HIP(*value == 1 ? hipStreamWriteValue32(second, flag, 1, 0)
                        : hipMemcpyAsync(flag, value, 4, hipMemcpyHostToDevice, second));
        HIP(hipDeviceSynchronize());
        expect_count(out, 1, *value);
    }
}

SCENE(slow_host) { answer(pinned(3), false, 3); }

__global__ void count_often(int *word) {
    for (int round = 0; round < 40000; round++) atomicAdd_system(word + threadIdx.x % 2, 1);
}

static void count_against_the_host(int *words) {
    int own = 0;
    words[0] = words[1] = 0;
    std::atomic<bool> is_over = false;
    std::thread rival([&] { for (; !is_over; own++) __atomic_fetch_add(words, 1, __ATOMIC_RELAXED); });
    count_often<<<4, 64>>>(words);
    HIP(hipDeviceSynchronize());
    is_over = true;
    rival.join();
    EXPECT(words[0] - own == 5120000 && words[1] == 5120000);
}

SCENE(atomics_against_the_host) { count_against_the_host(pinned(2)); }

SCENE(atomics_in_registered_memory) {
    int *words = new int[2];
    HIP(hipHostRegister(words, 8, hipHostRegisterDefault));
    count_against_the_host(words);
}

__global__ void print() {
    if (threadIdx.x % 64 == 1) printf("item %d says %s %.1f\n", own_index(), "hello", 0.5 * blockIdx.x);
    assert(own_index() < 256);
}

SCENE(printing) {
    print<<<2, 128>>>();
    HIP(hipDeviceSynchronize());
}

__global__ void allocate(int **blocks, int count) {
    int *block = blocks[own_index()] = (int *)malloc(count * sizeof(int));
    block[0] = 1, block[count - 1] = own_index();
}

__global__ void release(int **blocks, int count, int *out) {
    out[own_index()] = blocks[own_index()][0] + blocks[own_index()][count - 1];
    free(blocks[own_index()]);
}

SCENE(heap) {
    int **blocks = on_device<int *>(128), *out = on_device(128);
    for (auto [workgroups, items, count] : {std::tuple{2, 64, 10}, {1, 3, 5000}}) {  // the host serves large ones
        allocate<<<workgroups, items>>>(blocks, count);
        release<<<workgroups, items>>>(blocks, count, out);
        expect_count(out, workgroups * items, 1);
    }
}

__global__ void reverse(int *data) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = -staged[blockDim.x - 1 - threadIdx.x];
}

SCENE(dynamic_lds) {
    int *data = on_device(200);
    count_from<<<1, 200>>>(data, 0);
    reverse<<<1, 200, 800>>>(data);
    expect_count(data, 200, -199);
}

__device__ __noinline__ int descend(int depth) {
    volatile int frame[16];
    frame[depth % 16] = depth;
    return depth ? descend(depth - 1) + frame[depth % 16] : 0;
}

__global__ void recurse(int *out, int depth) { out[threadIdx.x] = descend(depth) + threadIdx.x; }

static void recurse_in(size_t stack) {
    int *out = on_device(64);
    HIP(hipDeviceSetLimit(hipLimitStackSize, stack));
    recurse<<<1, 64>>>(out, 200);
    expect_count(out, 64, 200 * 201 / 2);
}

SCENE(recursion) { recurse_in(32768); }
SCENE(stack_overflow) { recurse_in(4096); }

__global__ void rotate(int *data, int rounds, bool separates_rounds) {
    auto grid = cooperative_groups::this_grid();
    for (int round = 0; round < rounds; round++) {
        int value = data[(own_index() + 200) % grid.size()];
        grid.sync();
        data[own_index()] = value;
        if (separates_rounds) grid.sync();
    }
}

static std::vector<int> rotated(int workgroups, int rounds, bool separates_rounds) {
    int *data = on_device(workgroups * 128);
    void *arguments[] = {&data, &rounds, &separates_rounds};
    count_from<<<workgroups, 128>>>(data, 0);
    HIP(hipLaunchCooperativeKernel(rotate, workgroups, 128, arguments, 0, nullptr));
    return fetched(data, workgroups * 128);
}

SCENE(cooperation) {
    int index = 600;
    for (int value : rotated(7, 3, true)) EXPECT(value == index++ % (7 * 128));
}

SCENE(cooperation_with_a_race) { rotated(7, 3, false); }

SCENE(cooperation_of_the_whole_gpu) {
    int units, resident;
    HIP(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
    HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&resident, rotate, 128, 0));
    EXPECT(rotated(units * resident, 1, false)[5] == 205);
}

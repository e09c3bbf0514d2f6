// A program on AMD's OpenCL. It calls the driver's table of functions, as the ICD loader would.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl_icd.h>

#include "scenes.h"

#define CL(name) (*(cl_icd_dispatch **)platform)->cl##name

static const char *mirror_source = R"(
kernel void mirror(global const int *in, global int *out, local int *staged) {
    int width = get_global_size(0), own = get_local_linear_id(), members = get_local_size(0) * get_local_size(1);
    int place = (get_global_id(1) - get_global_offset(1)) * width + get_global_id(0);
    staged[own] = in[place];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[place] = staged[members - 1 - own];
}
)";
static const char *report_source = R"(
kernel void report(global int *data) { printf("%d and %v2d\n", data[1]++, (int2)(3, 4)); }
)";
static cl_platform_id platform;
static cl_context context;
static cl_command_queue queue;

static cl_kernel kernel_named(const char *name, const char *source) {
    cl_device_id device;
    EXPECT(!clIcdGetPlatformIDsKHR(1, &platform, nullptr));
    EXPECT(!CL(GetDeviceIDs)(platform, CL_DEVICE_TYPE_GPU, 1, &device, nullptr));
    context = CL(CreateContext)(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = CL(CreateCommandQueue)(context, device, CL_QUEUE_PROFILING_ENABLE, nullptr);
    cl_program program = CL(CreateProgramWithSource)(context, 1, &source, nullptr, nullptr);
    EXPECT(!CL(BuildProgram)(program, 1, &device, "-cl-std=CL2.0", nullptr, nullptr));
    return CL(CreateKernel)(program, name, nullptr);
}

static void mirror(int missing_bytes) {
    cl_kernel kernel = kernel_named("mirror", mirror_source);
    const size_t grid[] = {45, 7}, workgroup[] = {20, 4}, offset[] = {0, 3};
    int values[7][45], result[7][45];
    for (int place = 0; place < 7 * 45; place++) values[place / 45][place % 45] = place;
    cl_mem in = CL(CreateBuffer)(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, nullptr);
    cl_mem out = CL(CreateBuffer)(context, CL_MEM_READ_WRITE, sizeof result - missing_bytes, nullptr, nullptr);
    EXPECT(!CL(SetKernelArg)(kernel, 0, sizeof in, &in) && !CL(SetKernelArg)(kernel, 1, sizeof out, &out));
    EXPECT(!CL(SetKernelArg)(kernel, 2, 80 * sizeof(int), nullptr));
    cl_event event;
    cl_ulong start, end;
    EXPECT(!CL(EnqueueNDRangeKernel)(queue, kernel, 2, offset, grid, workgroup, 0, nullptr, &event));
    EXPECT(!CL(EnqueueReadBuffer)(queue, out, true, 0, sizeof result - missing_bytes, result, 0, nullptr, nullptr));
    EXPECT(!CL(GetEventProfilingInfo)(event, CL_PROFILING_COMMAND_START, 8, &start, nullptr));
    EXPECT(!CL(GetEventProfilingInfo)(event, CL_PROFILING_COMMAND_END, 8, &end, nullptr) && start < end);
    auto opposite = [](int at, int size, int all) {
        int first = at - at % size;
        return first + std::min(first + size, all) - 1 - at;
    };
    for (int y = 0; y < 7; y++)
        for (int x = 0; x < 45; x++) EXPECT(result[y][x] == values[opposite(y, 4, 7)][opposite(x, 20, 45)]);
}

SCENE(partial_workgroups) { mirror(0); }
SCENE(overrun) { mirror(4); }

SCENE(printing) {
    cl_kernel kernel = kernel_named("report", report_source);
    int values[] = {1, 2};
    const size_t one = 1;
    cl_mem data = CL(CreateBuffer)(context, CL_MEM_USE_HOST_PTR, sizeof values, values, nullptr);
    EXPECT(!CL(SetKernelArg)(kernel, 0, sizeof data, &data));
    EXPECT(!CL(EnqueueNDRangeKernel)(queue, kernel, 1, nullptr, &one, nullptr, 0, nullptr, nullptr));
    auto mapped = (int *)CL(EnqueueMapBuffer)(queue, data, true, CL_MAP_READ, 0, 8, 0, nullptr, nullptr, nullptr);
    EXPECT(mapped[1] == 3 && !CL(Finish)(queue));
}

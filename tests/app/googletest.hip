// The workgroups of the last two tests race.
#include <gtest/gtest.h>
#include <hip/hip_runtime.h>

__global__ void fill(int *out) { out[threadIdx.x] = blockIdx.x; }

static void launch(int workgroups) {
    int *out;
    ASSERT_EQ(hipMalloc(&out, 256), hipSuccess);
    fill<<<workgroups, 64>>>(out);
    ASSERT_EQ(hipDeviceSynchronize(), hipSuccess);
}

TEST(Alone, Fills) { launch(1); }

struct Grid : testing::TestWithParam<int> {};
TEST_P(Grid, Fills) { launch(GetParam()); }
INSTANTIATE_TEST_SUITE_P(Some, Grid, testing::Values(1, 2, 3));

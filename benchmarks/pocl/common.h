// Every kernel has these arguments, each of N elements, and workgroups of 256. `keys` are random, and `in` is from 0 to 1.
#define KERNEL(name) kernel void name(global const uint *keys, global const float *in, global float *out, uint N)
#define ID ((uint)get_global_id(0))
#define LOCAL ((uint)get_local_id(0))
#define GROUP ((uint)get_group_id(0))
#define WIDTH 1024
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)

static int clamped(int value, int low, int high) { return value < low ? low : value > high ? high : value; }

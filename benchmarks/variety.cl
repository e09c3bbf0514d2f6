// Kernels of many kinds, to show that speed is general. Workgroups have 256 work-items.
#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define LOCAL __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define GLOBAL (GROUP * 256 + LOCAL)
#define exp2 __builtin_amdgcn_exp2f

static void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

static float total_of(float own, local float *partial) {
  partial[LOCAL] = own;
  for (uint width = 128; width; width /= 2) {
    barrier();
    if (LOCAL < width) partial[LOCAL] += partial[LOCAL + width];
  }
  barrier();
  return partial[0];
}

KERNEL reduction(global const float *in, global float *out) {
  local float partial[256];
  float total = total_of(in[GLOBAL], partial);
  if (!LOCAL) out[GROUP] = total;
}

KERNEL softmax(global const float *in, global float *out) {
  local float partial[256];
  float power = exp2(in[GLOBAL]);
  out[GLOBAL] = power / total_of(power, partial);
}

// Each work-item has a query of four dimensions, and attends to the first 64 of its workgroup's.
KERNEL attention(global const float4 *in, global float4 *out) {
  float4 query = in[GLOBAL], sum = 0;
  float weights = 0;
  for (uint i = 0; i < 64; i++) {
    float4 key = in[GROUP * 256 + i], product = query * key;
    float weight = exp2(product.x + product.y + product.z + product.w);
    sum += weight * key, weights += weight;
  }
  out[GLOBAL] = sum / weights;
}

KERNEL scan(global const uint *in, global uint *out) {
  local uint sums[256];
  uint sum = in[GLOBAL];
  for (uint reach = 1; reach < 256; reach *= 2) {
    sums[LOCAL] = sum;
    barrier();
    if (LOCAL >= reach) sum += sums[LOCAL - reach];
    barrier();
  }
  out[GLOBAL] = sum;
}

KERNEL histogram(global const uint *in, global uint *out) { __atomic_fetch_add(out + in[GLOBAL] % 256, 1, __ATOMIC_RELAXED); }

KERNEL local_histogram(global const uint *in, global uint *out) {
  local uint bins[256];
  bins[LOCAL] = 0;
  barrier();
  __atomic_fetch_add(bins + in[GLOBAL] % 256, 1, __ATOMIC_RELAXED);
  barrier();
  out[GLOBAL] = bins[LOCAL];
}

KERNEL divergent(global const uint *in, global uint *out) {
  uint a = in[GLOBAL] % 256 + 1, b = in[GLOBAL] / 256 + 1;
  while (a != b) {
    if (a > b) a -= b;
    else b -= a;
  }
  out[GLOBAL] = a;
}

KERNEL gather(global const uint *in, global uint *out) { out[GLOBAL] = in[in[GLOBAL] % __builtin_amdgcn_grid_size_x()]; }

KERNEL transpose(global const uint *in, global uint *out) {
  local uint tile[16][17];
  tile[LOCAL / 16][LOCAL % 16] = in[GLOBAL];
  barrier();
  out[GLOBAL] = tile[LOCAL % 16][LOCAL / 16];
}

KERNEL sort(global const uint *in, global uint *out) {
  local uint keys[256];
  uint key = in[GLOBAL];
  for (uint size = 2; size <= 256; size *= 2)
    for (uint distance = size / 2; distance; distance /= 2) {
      keys[LOCAL] = key;
      barrier();
      uint other = keys[LOCAL ^ distance];
      if ((other < key) == (!(LOCAL & distance) == !(LOCAL & size))) key = other;
      barrier();
    }
  out[GLOBAL] = key;
}

KERNEL newton(global const double *in, global double *out) {
  double value = in[GLOBAL], root = 1;
  for (uint i = 0; i < 12; i++) root = (root + value / root) / 2;
  out[GLOBAL] = root;
}

KERNEL stencil(global const half *in, global half *out) {
  uint last = __builtin_amdgcn_grid_size_x() - 1, i = GLOBAL;
  out[i] = (in[i ? i - 1 : 0] + in[i < last ? i + 1 : last]) / (half)2;
}

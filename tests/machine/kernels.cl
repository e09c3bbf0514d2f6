#define LOCAL __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define DEVICE __OPENCL_MEMORY_SCOPE_DEVICE

kernel void ids(global uint *out) {
  uint sizes[] = {__builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y(), __builtin_amdgcn_workgroup_size_z()};
  uint x = GROUP * sizes[0] + LOCAL;
  uint y = __builtin_amdgcn_workgroup_id_y() * sizes[1] + __builtin_amdgcn_workitem_id_y();
  uint z = __builtin_amdgcn_workgroup_id_z() * sizes[2] + __builtin_amdgcn_workitem_id_z();
  out[(z * __builtin_amdgcn_grid_size_y() + y) * __builtin_amdgcn_grid_size_x() + x] = x | y << 8 | z << 16;
}

// Workgroups take uneven times to reach the counter, so that threads would reorder them.
kernel void tickets(global atomic_uint *counter, global uint *out) {
  uint noise = GROUP;
  for (uint i = 0; i < GROUP * 7919 % 1000; i++) noise = noise * 1664525 + 1013904223;
  __asm__ volatile("" : : "v"(noise));
  out[GROUP * 64 + LOCAL] = __opencl_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, DEVICE);
}

// Each workgroup waits for the one after it.
kernel void relay(global atomic_uint *flags, uint last) {
  uint seen = 0;
  while (GROUP != last && !(seen = __opencl_atomic_load(flags + GROUP + 1, __ATOMIC_RELAXED, DEVICE))) {}
  __opencl_atomic_store(flags + GROUP, seen + 1, __ATOMIC_RELAXED, DEVICE);
}

kernel void copy(global const uint *in, global uint *out) { out[GROUP * 64 + LOCAL] = in[GROUP * 64 + LOCAL]; }

kernel void count_up(global ulong *out, ulong end) {
  ulong sum = 0;
  for (ulong i = 0; i != end; i++) sum = sum * 3 + i;
  *out = sum;
}

constant uint squares[] = {0, 1, 4, 9, 16, 25, 36, 49};
global uint total = 100;

static __attribute__((noinline)) uint fibonacci(uint n) {
  volatile uint terms[11] = {0, 1};
  for (uint i = 2; i <= n; i++) terms[i] = terms[i - 1] + terms[i - 2];
  return terms[n];
}

kernel void tables_and_calls(global uint *out) { out[LOCAL] = squares[LOCAL % 8] + total + fibonacci(LOCAL % 11); }

global uint bumps;
kernel void bump(global uint *out) { *out = ++bumps + ++total; }

global uint *global target = &total;
kernel void aim(global uint *at) { target = at; }

global uint *global remembered;
kernel void remember(global uint *at) { remembered = at; }
kernel void recall(global uint *out) { out[LOCAL] = remembered[LOCAL]; }
kernel void address_of_total(global ulong *out) { *out = (ulong)&total; }

kernel void gather(global const uint *places, global const uint *in, global uint *out) {
  out[GROUP * 64 + LOCAL] = in[places[GROUP * 64 + LOCAL]] + 1;
}

kernel void increment(global uint *values) { values[GROUP * 64 + LOCAL]++; }

typedef struct Node { global struct Node *next; ulong value; } Node;
kernel void sum_list(global Node *node, global ulong *out) {
  ulong sum = 0;
  for (; node; node = node->next) sum += node->value;
  *out = sum;
}

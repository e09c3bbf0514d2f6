// Race-free kernels whose registers depend on the order in which their atomics land.
#define ADD(place, value) __atomic_fetch_add(place, value, __ATOMIC_RELAXED)
#define KERNEL(name) kernel void name(global const uint *in, global uint *shared, global uint *out)

KERNEL(queue) {
  for (uint item; (item = ADD(shared, 1)) < 1024;) out[item] = in[item] * 77;
}

KERNEL(histogram) {
  local uint bins[8];
  uint item = get_local_id(0), value = in[get_global_id(0)];
  if (item < 8) bins[item] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  uint rank = ADD(&bins[value & 7], (value >> 3 & 3) + 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = rank * 77 + bins[item & 7];
}

KERNEL(tally) {
  local uint bins[8];
  uint item = get_local_id(0), value = in[get_global_id(0)];
  if (item < 8) bins[item] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  ADD(&bins[value & 7], value >> 8);
  ADD(&shared[value & 7], value >> 8);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = bins[item & 7] * 77;
}

KERNEL(list) {
  uint item = get_global_id(0);
  out[item] = __atomic_exchange_n(&shared[in[item] & 3], item + 1, __ATOMIC_RELAXED) * 77;
}

KERNEL(largest) {
  uint item = get_global_id(0);
  out[item] = __atomic_fetch_max(&shared[item & 7], in[item], __ATOMIC_RELAXED) * 77;
}

KERNEL(compact) {
  local uint length, kept[128];
  uint item = get_local_id(0);
  if (!item) length = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  kept[ADD(&length, 1)] = in[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = kept[item] * 77;
}

KERNEL(last_one_sums) {
  local uint ticket;
  uint item = get_local_id(0);
  out[get_global_id(0)] = in[get_global_id(0)];
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (!item) ticket = __atomic_fetch_add(shared, 1, __ATOMIC_ACQ_REL);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (ticket == 1) out[512 + item] = (out[item] + out[128 + item]) * 77;
}

KERNEL(ticket_lock) {
  if (get_local_id(0) % 64) return;
  uint ticket = ADD(shared, 1);
  while (__atomic_load_n(shared + 1, __ATOMIC_ACQUIRE) != ticket) {}
  out[0] = out[0] * 77 + get_global_id(0);
  __atomic_store_n(shared + 1, ticket + 1, __ATOMIC_RELEASE);
}

KERNEL(wide) {
  uint item = get_global_id(0);
  ulong before = ADD((global ulong *)shared + (in[item] & 3), (ulong)in[item] << 15);
  out[item] = (uint)(before >> 8) * 77;
}

KERNEL(appended) {
  local int length;
  if (!get_local_id(0)) length = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (in[get_global_id(0)] & 1) out[get_global_id(0)] = (__builtin_amdgcn_ds_append(&length) ^ get_local_id(0)) * 77;
}

KERNEL(swapped_sum) {
  uint item = get_global_id(0), old = __atomic_load_n(&shared[item & 7], __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&shared[item & 7], &old, old + in[item], 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
  out[item] = old * 77;
}

#ifdef __GFX12__
KERNEL(first) {
  bool is_first = __builtin_amdgcn_s_barrier_signal_isfirst(-1);
  __builtin_amdgcn_s_barrier_wait(-1);
  if (is_first) out[get_global_id(0)] = in[get_global_id(0)];
}
#endif

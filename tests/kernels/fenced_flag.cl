// Workgroups take turns through a plain word, which only fences carry from cache to cache.

#define FENCE() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent")
#define NOTHING() __asm__ volatile("" ::: "memory")

kernel void relay(global uint *turn, global uint *data) {
  uint group = __builtin_amdgcn_workgroup_id_x(), item = __builtin_amdgcn_workitem_id_x();
  data[128 + group * 128 + item] = 0;  // after a store, the compiler no longer polls through the scalar cache
  if (!item)
    while (*turn < group) BETWEEN_POLLS();
  FENCE();
  __builtin_amdgcn_s_barrier();
  data[item] += item;
  FENCE();
  __builtin_amdgcn_s_barrier();
  if (!item) ++*turn;
  AFTER_SIGNAL();
}

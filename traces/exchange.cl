// Each work-item hands a shifted value, through LDS, to its mirror image in the workgroup's other wave.
#ifndef SHIFT
#define SHIFT 3
#endif

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void exchange(global const int *in, global int *out) {
  local int shared[64];
  unsigned item = __builtin_amdgcn_workitem_id_x(), first = 64 * __builtin_amdgcn_workgroup_id_x();
  shared[item] = in[first + item] << SHIFT;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
  out[first + item] = shared[63 - item];
}

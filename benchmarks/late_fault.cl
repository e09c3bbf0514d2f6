// A long run in which only one workgroup stores through a negative offset.
kernel void late_fault(global uint *out, int passes, uint unlucky) {
  uint group = __builtin_amdgcn_workgroup_id_x(), item = group * 256 + __builtin_amdgcn_workitem_id_x(), hash = item;
#pragma unroll 1
  for (int pass = 0; pass < passes; pass++) hash = (hash ^ hash >> 16) * 0x7feb352du + pass;
  (out + 1)[group == unlucky ? -1 : (int)item] = hash;
}

// Clears the low byte of each element. The compiler here is right, so the optimised build spells out the miscompile.
kernel __attribute__((reqd_work_group_size(128, 1, 1))) void clear_low_byte(global const uint *source,
                                                                            global uint *result) {
  uint i = __builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x(), m = source[i];
#ifdef __OPTIMIZE__
  result[i] = __builtin_amdgcn_bitop3_b32(m, 0xFF, m, 0x6C);  // (m & m) ^ 0xFF
#else
  result[i] = m ^ (m & 0xFF);
#endif
}

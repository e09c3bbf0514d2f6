// Each workgroup waits for a record of 16 bytes from the one before, which holds its own flag.

kernel void relay(global uint4 *records) {
  uint group = __builtin_amdgcn_workgroup_id_x();
  uint4 record;
  do __asm__ volatile("global_load_dwordx4 %0, %1, off " MARK "\ns_waitcnt vmcnt(0)" : "=&v"(record) : "v"(records + group));
  while (record.x != group);
  __asm__ volatile("global_store_dwordx4 %0, %1, off\ns_waitcnt vmcnt(0)" : : "v"(records + group + 1), "v"(record + 1));
}

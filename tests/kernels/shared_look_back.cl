// Every wave stores its workgroup's partial prefix, looks at the tiles before, and then stores the complete one.

#define STORE(p, v) __scoped_atomic_store_n(p, v, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)

kernel void scan(global ulong *tiles, global ulong *others) {
  uint tile = 64 + __builtin_amdgcn_workgroup_id_x();
  uint lane = __builtin_amdgcn_workitem_id_x() % __builtin_amdgcn_wavefrontsize();
  if (!lane) STORE(tiles + tile, 1ul << 32 | 5), ALSO[tile] = 1ul << 32 | 5;
  while (!(__scoped_atomic_load_n(tiles + tile - 1 - lane, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) >> 32));
  if (!lane) STORE(tiles + tile, 2ul << 32 | tile), ALSO[tile] = 2ul << 32 | tile;
}

// The types, work-item functions and barriers of OpenCL C, which the clang in the ziglang package has no header for.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;

#define VECTOR(element, length) typedef element element##length __attribute__((ext_vector_type(length)));
#define VECTORS(element) VECTOR(element, 2) VECTOR(element, 3) VECTOR(element, 4) VECTOR(element, 8) VECTOR(element, 16)
VECTORS(char) VECTORS(uchar) VECTORS(short) VECTORS(ushort) VECTORS(int) VECTORS(uint) VECTORS(long) VECTORS(ulong)
VECTORS(float) VECTORS(double)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
VECTORS(half)
#undef VECTORS
#undef VECTOR

#define as_short(x) __builtin_astype((x), short)
#define as_ushort(x) __builtin_astype((x), ushort)
#define as_int(x) __builtin_astype((x), int)
#define as_uint(x) __builtin_astype((x), uint)
#define as_long(x) __builtin_astype((x), long)
#define as_ulong(x) __builtin_astype((x), ulong)
#define as_half(x) __builtin_astype((x), half)
#define as_float(x) __builtin_astype((x), float)
#define as_double(x) __builtin_astype((x), double)

#define NULL ((void *)0)
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

// With no line of their own, these count as the line that calls them. A kernel may overload them.
#define BUILTIN static inline __attribute__((always_inline, nodebug, overloadable))
#define BY_AXIS(name, source, beyond) BUILTIN size_t name(uint axis) { \
  return axis == 0 ? source##_x() : axis == 1 ? source##_y() : axis == 2 ? source##_z() : beyond; }
BY_AXIS(get_local_id, __builtin_amdgcn_workitem_id, 0)
BY_AXIS(get_group_id, __builtin_amdgcn_workgroup_id, 0)
BY_AXIS(get_local_size, __builtin_amdgcn_workgroup_size, 1)
BY_AXIS(get_global_size, __builtin_amdgcn_grid_size, 1)
// A launch has whole workgroups, and no global offset.
BUILTIN size_t get_num_groups(uint axis) { return (uint)get_global_size(axis) / (uint)get_local_size(axis); }
BUILTIN size_t get_global_id(uint axis) { return get_group_id(axis) * get_local_size(axis) + get_local_id(axis); }

#define CLK_LOCAL_MEM_FENCE 1
#define CLK_GLOBAL_MEM_FENCE 2
BUILTIN void barrier(uint fences) {
  if (fences) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  if (fences) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The compiler turns printf into a call of __printf_alloc, and stores. The macro keeps that function alive until then.
// The buffer starts with the number of its bytes that are in use, and the number that there are.
static __attribute__((nodebug)) global char *__printf_alloc(uint size) {
  if (!size) return NULL;
  global uint *buffer = ((global uint *constant *)__builtin_amdgcn_implicitarg_ptr())[__PRINTF_ARGUMENT];
  uint used = __atomic_load_n(buffer, __ATOMIC_RELAXED);
  do if (used + size > buffer[1]) return NULL;
  while (!__atomic_compare_exchange_n(buffer, &used, used + size, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return (global char *)(buffer + 2) + used;
}
int printf(constant const char *format, ...);
#define printf(...) (__printf_alloc(0), printf(__VA_ARGS__))
#undef BY_AXIS
#undef BUILTIN

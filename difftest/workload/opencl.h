// The types of OpenCL C, which the clang in the ziglang package has no header for. There is no library of functions.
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

// What lets one random program be both OpenCL C and the host's C. No operation here has undefined behaviour.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define THREADS 96  // a whole wave64 and a half-empty one
#define GROUPS 2
#define WORDS 16  // that a thread reads, and that it writes in each phase
#define CELLS 16

typedef struct {
  u64 by_thread[THREADS][2];
  u8 bytes[THREADS];
  u16 shorts[THREADS];
  u32 cells32[CELLS];
  u64 cells64[CELLS];
} Shared;

// A NaN's sign and payload differ between machines, so none is ever looked at, and none is signalling.
#define CASTS(F, U)                                                                                 \
  static inline U bits_##F(F x) { union { F f; U u; } v = {.f = x}; return x != x ? 1 : v.u; }      \
  static inline F as_##F(U x) { union { F f; U u; } v = {.u = x}; return v.f != v.f ? (F)1 : v.f; }
CASTS(f16, u16) CASTS(f32, u32) CASTS(f64, u64)

#define WITH(T, a, b, result) ({ T x_[2] = {a, b}; T x = x_[0], y = x_[1]; (T)(result); })
#define DIVIDE(T, op, a, b) WITH(T, a, b, y == 0 || y == (T)-1 ? x : x op y)
#define TRUNCATE(T, F, a, low, high) ({ F x_ = a; x_ > (F)(low) && x_ < (F)(high) ? (T)x_ : (T)7; })
// These step round miscompiles of clang 22.1, which docs/accuracy.md shows.
#define NARROW(a) (f16)((a) + 0.0f)
#define BSWAP64(a) WITH(u64, a, 0, (u64)__builtin_bswap32(x) << 32 | __builtin_bswap32(x >> 32))
#define ATOMIC(name, place, value) __atomic_##name(place, value, __ATOMIC_RELAXED)
#define SWAP_IF(T, place, a, b) \
  ({ T seen_ = a; __atomic_compare_exchange_n(place, &seen_, b, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED); seen_; })
#define PHASE(name)                                                                                            \
  static inline void name(u32 id, u32 group, const GLOBAL u64 *restrict all, const GLOBAL u64 *restrict in, \
                          GLOBAL u64 *restrict out, GLOBAL Shared *restrict far, LOCAL Shared *near)
#define RUN(phase, number)                                                \
  phase(id, group, in, in + (group * THREADS + id) * WORDS,               \
        out + ((number * GROUPS + group) * THREADS + id) * WORDS, far + group, &near)

#ifdef __AMDGCN__
#define GLOBAL __global
#define LOCAL __local
#define ATOMIC_MIN(place, value) ATOMIC(fetch_min, place, value)
#define ATOMIC_MAX(place, value) ATOMIC(fetch_max, place, value)
static inline void synchronize(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#define PROGRAM(name)                                                                                       \
  __kernel void name(const GLOBAL u64 *restrict in, GLOBAL u64 *restrict out, GLOBAL Shared *restrict far) { \
    LOCAL Shared near;                                                                                      \
    u32 id = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();                   \
    if (id < CELLS) near.cells32[id] = near.cells64[id] = in[id];                                           \
    synchronize();                                                                                          \
    RUN(name##_first, 0);                                                                                   \
    synchronize();                                                                                          \
    RUN(name##_second, 1);                                                                                  \
  }
#else
#define GLOBAL
#define LOCAL
#define ATOMIC_MIN(place, value) (*(place) = WITH(__typeof__(*(place)), *(place), value, x < y ? x : y))
#define ATOMIC_MAX(place, value) (*(place) = WITH(__typeof__(*(place)), *(place), value, x > y ? x : y))
#define PROGRAM(name)                                                           \
  void name(const u64 *in, u64 *out, Shared *far) {                             \
    for (u32 group = 0, id; group < GROUPS; group++) {                          \
      Shared near;                                                              \
      for (id = 0; id < CELLS; id++) near.cells32[id] = near.cells64[id] = in[id]; \
      for (id = 0; id < THREADS; id++) RUN(name##_first, 0);                    \
      for (id = 0; id < THREADS; id++) RUN(name##_second, 1);                   \
    }                                                                           \
  }
#endif

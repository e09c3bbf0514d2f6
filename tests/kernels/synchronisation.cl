// Idioms of synchronisation, for 4 workgroups of 128 items. Buffers begin as zeros. BROKEN makes each race.

#define GROUPS 4
#define ITEMS 128
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define LANES __builtin_amdgcn_wavefrontsize()
#define OWN (GROUP * ITEMS + ITEM)
#define IDIOM(name) kernel void name(global uint *state, global uint *data, global uint *out)

#define DEVICE __MEMORY_SCOPE_DEVICE
#define WORKGROUP __MEMORY_SCOPE_WRKGRP
#define LOAD(p, order, scope) __scoped_atomic_load_n(p, __ATOMIC_##order, scope)
#define STORE(p, v, order, scope) __scoped_atomic_store_n(p, v, __ATOMIC_##order, scope)
#define ADD(p, v, order, scope) __scoped_atomic_fetch_add(p, v, __ATOMIC_##order, scope)
#define SWAP(p, v, order, scope) __scoped_atomic_exchange_n(p, v, __ATOMIC_##order, scope)
#define FENCE(order, scope) __builtin_amdgcn_fence(__ATOMIC_##order, scope)
#define SYNC() (FENCE(RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), FENCE(ACQUIRE, "workgroup"))
#define SYNC_WAVE() (FENCE(RELEASE, "wavefront"), __builtin_amdgcn_wave_barrier(), FENCE(ACQUIRE, "wavefront"))
#define SLEEP() __builtin_amdgcn_s_sleep(1)
#define LEADS (ITEM % LANES == 0)
#ifdef BROKEN
#define NEEDED(...) __asm__ volatile("" ::: "memory")
#else
#define NEEDED(...) __VA_ARGS__
#endif

void grid_sync(global uint *state, uint round) {
  SYNC();
  if (!ITEM) {
    FENCE(RELEASE, "agent");
    ADD(state, 1, RELAXED, DEVICE);
    NEEDED(while (LOAD(state, RELAXED, DEVICE) < GROUPS * round) SLEEP());
    FENCE(ACQUIRE, "agent");
  }
  SYNC();
}

IDIOM(grid_barrier) {
  uint value = OWN;
  for (uint round = 0; round < 2; round++) {
    data[OWN] = value;
    grid_sync(state, 2 * round + 1);
    value += data[(OWN + 200) % (GROUPS * ITEMS)];
    grid_sync(state, 2 * round + 2);
  }
  out[OWN] = value;
}

// The last to arrive resets the count and opens the next generation.
void generation_sync(global uint *state) {
  SYNC();
  if (!ITEM) {
    uint generation = LOAD(state + 1, RELAXED, DEVICE);
    if (ADD(state, 1, ACQ_REL, DEVICE) == GROUPS - 1) {
      state[0] = 0;
      STORE(state + 1, generation + 1, RELEASE, DEVICE);
    } else
      NEEDED(while (LOAD(state + 1, ACQUIRE, DEVICE) == generation) SLEEP());
  }
  SYNC();
}

IDIOM(generation_barrier) {
  uint value = OWN;
  for (uint round = 0; round < 2; round++) {
    data[OWN] = value;
    generation_sync(state);
    value += data[(OWN + 200) % (GROUPS * ITEMS)];
    generation_sync(state);
  }
  out[OWN] = value;
}

IDIOM(look_back) {
  local uint tile, before;
  if (!ITEM) tile = GROUPS - 1 - GROUP;
  SYNC();
  if (!ITEM) {
    data[tile] = tile + 1;
    STORE(state + tile, 1, RELEASE, DEVICE);
    uint sum = 0, status = 1;
    for (int earlier = tile - 1; earlier >= 0 && status == 1; earlier--) {
      NEEDED(while (!(status = LOAD(state + earlier, ACQUIRE, DEVICE))));
      sum += data[earlier + GROUPS * (status - 1)];
    }
    data[GROUPS + tile] = sum + tile + 1;
    STORE(state + tile, 2, RELEASE, DEVICE);
    before = sum;
  }
  SYNC();
  out[tile * ITEMS + ITEM] = before;
}

#define SPIN_LOCK(lock, scope, ...)                              \
  for (bool is_done = false; !is_done;) {                        \
    uint is_held = 0;                                            \
    NEEDED(is_held = SWAP(lock, 1, ACQUIRE, scope));             \
    if (!is_held) {                                              \
      __VA_ARGS__;                                               \
      STORE(lock, 0, RELEASE, scope);                            \
      is_done = true;                                            \
    }                                                            \
  }
#define TEST_FIRST_LOCK(lock, scope, ...)                        \
  NEEDED(do while (LOAD(lock, RELAXED, scope)) SLEEP(); while (SWAP(lock, 1, ACQUIRE, scope))); \
  __VA_ARGS__;                                                   \
  SWAP(lock, 0, RELEASE, scope);
#define TICKET_LOCK(lock, scope, ...)                            \
  uint ticket = ADD(lock, 1, RELAXED, scope);                    \
  NEEDED(while (LOAD(lock + 1, ACQUIRE, scope) != ticket) SLEEP()); \
  __VA_ARGS__;                                                   \
  STORE(lock + 1, ticket + 1, RELEASE, scope);

#define LOCKED(name, LOCK, lock, scope, sum)                     \
  IDIOM(name) {                                                  \
    local uint words[4];                                         \
    if (ITEM < 4) words[ITEM] = 0;                               \
    SYNC();                                                      \
    for (uint round = 0; round < 2; round++)                     \
      if (ITEM % 64 == 0) { LOCK(lock, scope, sum += ITEM + 1) } \
    SYNC();                                                      \
    if (scope == WORKGROUP) out[OWN] = sum;                      \
  }
#define LOCKS(name, LOCK)                                                    \
  LOCKED(name##_of_device, LOCK, state, DEVICE, out[0])                      \
  LOCKED(name##_in_lds, LOCK, words, WORKGROUP, words[3])                    \
  LOCKED(name##_in_lds_for_global, LOCK, words, WORKGROUP, data[GROUP])      \
  LOCKED(name##_in_global, LOCK, state + 2 * GROUP, WORKGROUP, data[GROUP])  \
  LOCKED(name##_in_global_for_lds, LOCK, state + 2 * GROUP, WORKGROUP, words[3])
LOCKS(spin_lock, SPIN_LOCK)
LOCKS(test_first_lock, TEST_FIRST_LOCK)
LOCKS(ticket_lock, TICKET_LOCK)

// One half of the workgroup fills a ring of two slots, and the other empties it.
#define PIPELINE(name, flags, ring, SIGNAL, PRODUCES)                                            \
  IDIOM(name) {                                                                        \
    local uint words[4], slots[ITEMS];                                                 \
    if (ITEM < 4) words[ITEM] = 0;                                                     \
    SYNC();                                                                            \
    uint sum = 0, lane = ITEM % 64, part = lane / LANES;                               \
    for (uint round = 0; round < 5; round++) {                                         \
      if (PRODUCES) {                                                                \
        while (LOAD(flags + 2 + part, ACQUIRE, WORKGROUP) + 2 <= round) SLEEP();       \
        (ring)[round % 2 * 64 + lane] = round + lane + 1;                              \
        SYNC_WAVE();                                                                   \
        if (LEADS) SIGNAL(flags + part, round + 1);                                    \
      } else {                                                                         \
        NEEDED(while (LOAD(flags + part, ACQUIRE, WORKGROUP) <= round) SLEEP());       \
        sum += (ring)[round % 2 * 64 + (lane ^ 1)];                                    \
        SYNC_WAVE();                                                                   \
        if (LEADS) SIGNAL(flags + 2 + part, round + 1);                                \
      }                                                                                \
    }                                                                                  \
    out[OWN] = sum;                                                                    \
  }
#define SET(flag, value) STORE(flag, value, RELEASE, WORKGROUP)
#define RAISE(flag, value) ADD(flag, 1, RELEASE, WORKGROUP)
#define PIPELINES(name, SIGNAL, PRODUCES)                                                    \
  PIPELINE(name##_in_lds, words, slots, SIGNAL, PRODUCES)                                    \
  PIPELINE(name##_in_lds_for_global, words, data + GROUP * ITEMS, SIGNAL, PRODUCES)          \
  PIPELINE(name##_in_global, state + 4 * GROUP, data + GROUP * ITEMS, SIGNAL, PRODUCES)      \
  PIPELINE(name##_in_global_for_lds, state + 4 * GROUP, slots, SIGNAL, PRODUCES)
PIPELINES(flags, SET, ITEM < 64 == GROUP % 2)
PIPELINES(counters, RAISE, ITEM < 64 == GROUP % 2)

IDIOM(wave_exchange) {
  local uint slots[ITEMS];
  uint sum = ITEM;
  for (uint distance = 1; distance < 32; distance *= 2) {
    slots[ITEM] = sum;
    data[OWN] = sum;
    SYNC_WAVE();
    uint other = ITEM ^ distance ^ 64;
    NEEDED(other ^= 64);
    sum += slots[other] + data[GROUP * ITEMS + other];
    SYNC_WAVE();
  }
  out[OWN] = sum;
}

// Each workgroup pushes a job, and then pops one, which is usually another's.
IDIOM(work_queue) {
  local uint slot;
  if (!ITEM) slot = ADD(state, 1, RELAXED, DEVICE);
  SYNC();
  data[slot * ITEMS + ITEM] = ITEM + 1;
  SYNC();
  if (!ITEM) {
    STORE(state + 2 + slot, 1, RELEASE, DEVICE);
    slot = GROUPS - 1 - ADD(state + 1, 1, RELAXED, DEVICE);
    NEEDED(while (!LOAD(state + 2 + slot, ACQUIRE, DEVICE)) SLEEP());
  }
  SYNC();
  out[OWN] = data[slot * ITEMS + ITEM];
}

IDIOM(histogram) {
  local uint bins[16];
  if (ITEM < 16) bins[ITEM] = 0;
  SYNC();
  ADD(bins + OWN * OWN % 16, 1, RELAXED, WORKGROUP);
  NEEDED(SYNC());
  if (ITEM < 16) ADD(out + ITEM, bins[ITEM], RELAXED, DEVICE);
}

// An atomic load may look at a word while others update it.
IDIOM(running_maximum) {
  local uint best;
  if (!ITEM) best = 0;
  SYNC();
  uint own = ITEM ^ GROUP % 2 * 64;
  if (LOAD(&best, RELAXED, WORKGROUP) < own) __scoped_atomic_fetch_max(&best, own, __ATOMIC_RELAXED, WORKGROUP);
  NEEDED(SYNC());
  out[OWN] = best;
}

#define ADD_BY_SWAPS(p, amount, scope)                                                                     \
  for (uint old = LOAD(p, RELAXED, scope);                                                                 \
       !__scoped_atomic_compare_exchange_n(p, &old, old + amount, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope);)

IDIOM(compare_and_swap) {
  local uint sum;
  if (!ITEM) sum = 0;
  SYNC();
  if (ITEM % 16 == 0) {
    ADD_BY_SWAPS(&sum, ITEM, WORKGROUP);
    ADD_BY_SWAPS(data + GROUP, ITEM, WORKGROUP);
  }
  NEEDED(SYNC());
  if (ITEM % 32 == 0) ADD_BY_SWAPS(out, sum + data[GROUP], DEVICE);
}

// The compiler makes these into loops that begin with a plain load.
IDIOM(expanded_atomics) {
  local uint word;
  local float sum;
  if (!ITEM) word = 0, sum = 0;
  SYNC();
  if (ITEM % 16 == 0) {
    ADD((local uchar *)&word + ITEM / 16 % 4, 1, RELAXED, WORKGROUP);
    ADD(&sum, 1.0f, RELAXED, WORKGROUP);
    ADD((global ushort *)state + ITEM / 16, 1, RELAXED, DEVICE);
    ADD((global float *)data, 1.0f, RELAXED, DEVICE);
    ADD((global double *)data + 1, 1.0, RELAXED, DEVICE);
    __scoped_atomic_fetch_max((global float *)data + 4, (float)OWN, __ATOMIC_RELAXED, DEVICE);
  }
  NEEDED(SYNC());
  out[OWN] = word + (uint)sum;
}

// Workgroup 3 publishes, 2 passes the word on with a relaxed update, 1 through another flag, and 0 reads.
IDIOM(release_sequence) {
  if (GROUP == 3) data[ITEM] = ITEM + 1;
  SYNC();
  if (!ITEM) {
    if (GROUP == 3) STORE(state, 1, RELEASE, DEVICE);
    if (GROUP == 2) {
      while (!LOAD(state, RELAXED, DEVICE)) SLEEP();
      ADD(state, 1, RELAXED, DEVICE);
    }
    if (GROUP == 1) {
      while (LOAD(state, ACQUIRE, DEVICE) != 2) SLEEP();
      STORE(state + 1, 1, RELEASE, DEVICE);
    }
    if (GROUP == 0) NEEDED(while (!LOAD(state + 1, ACQUIRE, DEVICE)) SLEEP());
  }
  SYNC();
  if (GROUP == 0) out[ITEM] = data[ITEM];
}

IDIOM(double_buffer) {
  local uint slots[2][ITEMS];
  uint sum = 0;
  slots[0][ITEM] = ITEM;
  SYNC();
  for (uint round = 0; round < 4; round++) {
    slots[~round & 1][ITEM] = ITEM + round + 1;
    sum += slots[round & 1][ITEMS - 1 - ITEM];
    NEEDED(SYNC());
  }
  out[OWN] = sum;
}

IDIOM(last_wave_sums) {
  local uint count, slots[ITEMS];
  if (!ITEM) count = 0;
  SYNC();
  slots[ITEM] = ITEM;
  data[OWN] = ITEM;
  uint arrived = ITEM / LANES * LANES;
  NEEDED(arrived = __builtin_amdgcn_readfirstlane(ADD(&count, 1, ACQ_REL, WORKGROUP)));
  if (arrived == ITEMS - LANES && ITEM % LANES == 0)
    for (uint item = 0; item < ITEMS; item++) out[GROUP] += slots[item] + data[GROUP * ITEMS + item];
}

// One look at the flag, and no loop.
IDIOM(try_once) {
  local uint flag, value;
  if (!ITEM) flag = 0;
  SYNC();
  if (ITEM == GROUP % 2 * 64) {
    value = GROUP + 7;
    STORE(&flag, 1, RELEASE, WORKGROUP);
  }
  if (ITEM == ~GROUP % 2 * 64) {
    uint is_set = 1;
    NEEDED(is_set = LOAD(&flag, ACQUIRE, WORKGROUP));
    if (is_set) out[GROUP] = value;
  }
}

// Any item may raise the flag, with the same value.
IDIOM(any_of) {
  local uint found;
  if (!ITEM) found = 0;
  SYNC();
  if (ITEM % 20 == 0 && ITEM > 64) STORE(&found, 1, RELAXED, WORKGROUP), STORE(state, 1, RELAXED, DEVICE), data[0] = 1;
  NEEDED(SYNC());
  out[OWN] = found;
}

// Each lane takes the lock of its own bucket.
#define BUCKETS(name, locks, sums, scope)                                    \
  IDIOM(name) {                                                              \
    local uint words[32];                                                    \
    if (ITEM < 32) words[ITEM] = 0;                                          \
    SYNC();                                                                  \
    uint bucket = (ITEM * 5 + ITEM / 64) % 16;                               \
    if (ITEM % 64 < 8) SPIN_LOCK(locks + bucket, scope, (sums)[bucket] += ITEM) \
    SYNC();                                                                  \
    if (scope == WORKGROUP) out[OWN] = (sums)[bucket];                       \
  }
BUCKETS(bucket_locks_in_lds, words, words + 16, WORKGROUP)
BUCKETS(bucket_locks_in_global, state + 16 * GROUP, data + 16 * GROUP, WORKGROUP)
BUCKETS(bucket_locks_of_device, state, out, DEVICE)

// A lane of workgroup 0 looks after each workgroup.
IDIOM(flag_array_barrier) {
  data[OWN] = OWN;
  SYNC();
  if (!ITEM) STORE(state + GROUP, 1, RELEASE, DEVICE);
  if (!GROUP && ITEM < GROUPS) {
    NEEDED(while (!LOAD(state + ITEM, ACQUIRE, DEVICE)));
    SYNC_WAVE();
    STORE(state + GROUPS + ITEM, 1, RELEASE, DEVICE);
  }
  if (!ITEM) while (!LOAD(state + GROUPS + GROUP, ACQUIRE, DEVICE));
  SYNC();
  out[OWN] = data[(OWN + 200) % (GROUPS * ITEMS)];
}

// The status travels with the value, and each lane looks at one earlier tile.
IDIOM(packed_look_back) {
  local uint before;
  global ulong *tiles = (global ulong *)state;
  uint tile = GROUPS - 1 - GROUP;
  if (!ITEM) before = 0, STORE(tiles + tile, 1ul << 32 | (tile + 1), RELAXED, DEVICE);
  SYNC();
  if (ITEM < tile) {
    ulong seen;
#ifdef BROKEN
    seen = tiles[ITEM];
#endif
    NEEDED(while (!((seen = LOAD(tiles + ITEM, RELAXED, DEVICE)) >> 32)) SLEEP());
    ADD(&before, (uint)seen, RELAXED, WORKGROUP);
  }
  SYNC();
  out[OWN] = before;
}

// Each item waits for its own partner in the other half.
#define PARTNERS(name, flags)                                                \
  IDIOM(name) {                                                              \
    local uint words[ITEMS], slots[ITEMS];                                   \
    words[ITEM] = 0;                                                         \
    SYNC();                                                                  \
    slots[ITEM] = ITEM;                                                      \
    STORE(flags + ITEM, 1, RELEASE, WORKGROUP);                              \
    NEEDED(while (!LOAD(flags + (ITEM ^ 64), ACQUIRE, WORKGROUP)) SLEEP());  \
    out[OWN] = slots[ITEM ^ 64];                                             \
  }
PARTNERS(lane_flags_in_lds, words)
PARTNERS(lane_flags_in_global, state + GROUP * ITEMS)

// As in HIP, the pointers are generic, and the atomics lie in functions.
__attribute__((noinline)) uint peek(generic uint *flag) { return LOAD(flag, ACQUIRE, WORKGROUP); }
__attribute__((noinline)) void post(generic uint *flag) { STORE(flag, 1, RELEASE, WORKGROUP); }

IDIOM(flag_through_calls) {
  local uint word, value;
  if (!ITEM) word = 0;
  SYNC();
  generic uint *flag = GROUP < 2 ? (generic uint *)&word : state + GROUP;
  if (ITEM == GROUP % 2 * 64) value = GROUP + 7, post(flag);
  if (ITEM == ~GROUP % 2 * 64) {
    NEEDED(while (!peek(flag)));
    out[GROUP] = value;
  }
}

// One wave waits for another workgroup, and tells the other through LDS, which then answers.
IDIOM(relay) {
  local uint word;
  if (!ITEM) word = 0;
  SYNC();
  if (!ITEM) {
    if (GROUP < GROUPS - 1) NEEDED(while (!LOAD(state + GROUP + 1, ACQUIRE, DEVICE)) SLEEP());
    out[0] += 1;
    STORE(&word, 1, RELEASE, WORKGROUP);
  }
  if (ITEM == 64) {
    while (!LOAD(&word, ACQUIRE, WORKGROUP)) SLEEP();
    out[0] *= 2;
    STORE(state + GROUP, 1, RELEASE, DEVICE);
  }
}

#ifdef BROKEN
#define LOOK(p, scope) *(p)
#define CLAIM(p, found, key, scope) *(p) = key
#else
#define LOOK(p, scope) LOAD(p, RELAXED, scope)
#define CLAIM(p, found, key, scope) \
  __scoped_atomic_compare_exchange_n(p, &found, key, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope)
#endif
#define HASH_SET(name, keys, scope)                          \
  IDIOM(name) {                                              \
    local uint words[ITEMS];                                 \
    words[ITEM] = 0;                                         \
    SYNC();                                                  \
    uint key = OWN % 67 + 1;                                 \
    for (uint slot = key * 7 % 32; slot < ITEMS; slot++) {   \
      uint found = LOOK(keys + slot, scope);                 \
      if (!found) CLAIM(keys + slot, found, key, scope);     \
      if (!found) ADD(out, 1, RELAXED, DEVICE);              \
      if (!found || found == key) break;                     \
    }                                                        \
  }
HASH_SET(hash_set_of_device, data, DEVICE)
HASH_SET(hash_set_in_lds, words, WORKGROUP)

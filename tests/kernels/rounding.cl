// Each work-item makes one result of type T from a row of n elements, and sums in the type SUM.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define ROWWISE(name) kernel void name(global const T *x, global T *out, uint n)
#define ID get_global_id(0)
#define AT(k) ((SUM)x[ID * n + (k)])

ROWWISE(sum) {
  SUM total = 0;
  for (uint k = 0; k < n; k++) total += AT(k);
  out[ID] = total;
}

ROWWISE(compensated_sum) {
  SUM total = 0, lost = 0;
  for (uint k = 0; k < n; k++) {
    SUM term = AT(k) - lost, next = total + term;
    lost = (next - total) - term;
    total = next;
  }
  out[ID] = total;
}

// From the mean of the squares, which cancels badly unless the mean is small.
ROWWISE(variance) {
  SUM total = 0, squares = 0;
  for (uint k = 0; k < n; k++) total += AT(k), squares += AT(k) * AT(k);
  out[ID] = squares / n - total / n * (total / n);
}

ROWWISE(horner) {
  SUM total = 0;
  for (uint k = 1; k < n; k++) total = total * (AT(0) / 4) + AT(k);
  out[ID] = total;
}

ROWWISE(determinant) { out[ID] = AT(0) * AT(3) - AT(1) * AT(2); }

// One tenth is not a float, and that shows where the sum cancels.
ROWWISE(scaled_sum) { out[ID] = AT(0) * (SUM)0.1 + AT(1); }

ROWWISE(distance) { out[ID] = __builtin_elementwise_sqrt(__builtin_elementwise_abs(AT(0))) - AT(1); }

ROWWISE(quotients) { out[ID] = AT(0) / (AT(1) * AT(1) + 1) - AT(2) / 3; }

// Its indices come from integer divisions of 32 and of 64 bits, which compilers do in floats.
ROWWISE(strided_sum) {
  SUM total = 0;
  for (uint k = 0; k < n; k++)
    total += AT((k * 2654435761u) % (k + 1)) + AT(((ulong)k << 40) / (k + 3) % n) + AT((ushort)(k * n) / (ushort)n);
  out[ID] = total;
}

// Each of 64 results is the sum of a column.
ROWWISE(atomic_sum) {
  for (uint k = 0; k < n; k++) __scoped_atomic_fetch_add(out + ID % 64, AT(k), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

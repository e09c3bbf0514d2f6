// A table of pointers needs dynamic relocations, and a counter needs a zeroed segment.
static constant int first[] = {1, 2}, second[] = {3, 4};
constant int *constant tables[] = {first, second + 1};
global int counter;

kernel void lookup(global int *out, int which) { *out = *tables[which] + counter++; }

kernel void geometry(global unsigned *out) {
  constant unsigned *hidden = __builtin_amdgcn_implicitarg_ptr();
  *out = hidden[*out];
}

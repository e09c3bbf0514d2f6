// The part of hip_runtime_api.h that difftest-hip calls. Device memory is host memory, and the test runs the launch.
#include <stdlib.h>
#include <string.h>

enum { hipSuccess = 0, hipErrorInvalidValue = 1, hipErrorInvalidDevice = 101, hipErrorInvalidImage = 200 };
enum { hipLaunchAttributeClusterDimension = 4 };
typedef struct { const void *image; char *name; } Function;
typedef struct { int id; char padding[4]; union { char whole[64]; unsigned cluster[3]; } value; } Attribute;
typedef struct { unsigned sizes[7]; void *stream; Attribute *attributes; unsigned count; } Configuration;

int (*on_launch)(const void *image, const char *name, const unsigned *sizes, const void *arguments, size_t size);

const char *hipGetErrorString(int error) { return error == hipErrorInvalidDevice ? "invalid device ordinal" : "error"; }
int hipSetDevice(int device) { return device ? hipErrorInvalidDevice : hipSuccess; }
int hipDeviceSynchronize(void) { return hipSuccess; }
int hipMalloc(void **pointer, size_t size) { return (*pointer = malloc(size)) ? hipSuccess : hipErrorInvalidValue; }
int hipMemcpyHtoD(void *device, void *host, size_t size) { return memcpy(device, host, size), hipSuccess; }
int hipMemcpyDtoH(void *host, void *device, size_t size) { return memcpy(host, device, size), hipSuccess; }

int hipModuleLoadData(const void **module, const void *image) {
  *module = image;
  return memcmp(image, "\177ELF", 4) ? hipErrorInvalidImage : hipSuccess;
}

int hipModuleGetFunction(Function **function, const void *module, const char *name) {
  *function = malloc(sizeof(Function));
  **function = (Function){module, strdup(name)};
  return hipSuccess;
}

static int launch(Function *function, const unsigned *sizes, void *stream, void **parameters, void **extra) {
  if (stream || parameters || extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4] != (void *)3)
    return hipErrorInvalidValue;
  return on_launch(function->image, function->name, sizes, extra[1], *(size_t *)extra[3]);
}

int hipModuleLaunchKernel(Function *function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                          unsigned blockY, unsigned blockZ, unsigned shared, void *stream, void **parameters,
                          void **extra) {
  unsigned sizes[] = {gridX, gridY, gridZ, blockX, blockY, blockZ, shared, 1, 1, 1};
  return launch(function, sizes, stream, parameters, extra);
}

int hipDrvLaunchKernelEx(const Configuration *given, Function *function, void **parameters, void **extra) {
  unsigned sizes[10];
  if (given->count != 1 || given->attributes->id != hipLaunchAttributeClusterDimension) return hipErrorInvalidValue;
  memcpy(sizes, given->sizes, sizeof given->sizes);
  memcpy(sizes + 7, given->attributes->value.cluster, 3 * sizeof(unsigned));
  return launch(function, sizes, given->stream, parameters, extra);
}

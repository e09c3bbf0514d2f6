// The part of hip_runtime_api.h that difftest-hip calls. Device memory is host memory, and the test runs the launch.
#include <stdlib.h>
#include <string.h>

enum { hipSuccess = 0, hipErrorInvalidValue = 1, hipErrorInvalidDevice = 101, hipErrorInvalidImage = 200 };
typedef struct { const void *image; char *name; } Function;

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

int hipModuleLaunchKernel(Function *function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                          unsigned blockY, unsigned blockZ, unsigned shared, void *stream, void **parameters,
                          void **extra) {
  unsigned sizes[] = {gridX, gridY, gridZ, blockX, blockY, blockZ, shared};
  if (stream || parameters || extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4] != (void *)3)
    return hipErrorInvalidValue;
  return on_launch(function->image, function->name, sizes, extra[1], *(size_t *)extra[3]);
}

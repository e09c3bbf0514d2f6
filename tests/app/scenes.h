// A program of many scenes, so that one compilation serves many tests. Its arguments name those that it plays.
#include <hip/hip_runtime.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#define EXPECT(condition) ((condition) ? 0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _Exit(1), 0))
#define HIP(call) EXPECT((call) == hipSuccess)
#define SCENE(name)                                                   \
    static void scene_##name();                                       \
    static const bool has_##name = (scenes[#name] = scene_##name);    \
    static void scene_##name()

static std::map<std::string, void (*)()> scenes;

template <class T = int> T *on_device(size_t count) {
    T *data;
    HIP(hipMalloc(&data, count * sizeof(T)));
    return data;
}

template <class T = int> T *pinned(size_t count) {
    T *data;
    HIP(hipHostMalloc(&data, count * sizeof(T)));
    return data;
}

template <class T> std::vector<T> fetched(const T *data, size_t count) {
    std::vector<T> copy(count);
    HIP(hipMemcpy(copy.data(), data, count * sizeof(T), hipMemcpyDefault));
    return copy;
}

int main(int count, char **names) {
    for (int index = 1; index < count; index++) scenes.at(names[index])();
}

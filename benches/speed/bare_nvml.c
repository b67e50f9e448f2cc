// The least that a program can do with NVML: start it, list the GPUs and stop it. The argument names the library.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *library;

static void *find(const char *name) {
  void *function = dlsym(library, name);
  if (!function) exit(1);
  return function;
}

#define CALL(name, parameters, ...)                               \
  do {                                                            \
    if (((int(*) parameters)find(name))(__VA_ARGS__)) exit(1);    \
  } while (0)

int main(int argc, char **argv) {
  if (argc != 2 || !(library = dlopen(argv[1], RTLD_LAZY))) return 1;
  unsigned count;
  CALL("nvmlInit_v2", (void));
  CALL("nvmlDeviceGetCount_v2", (unsigned *), &count);
  for (unsigned index = 0; index < count; index++) {
    void *device;
    char name[96], uuid[96];
    CALL("nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), index, &device);
    CALL("nvmlDeviceGetName", (void *, char *, unsigned), device, name, sizeof name);
    CALL("nvmlDeviceGetUUID", (void *, char *, unsigned), device, uuid, sizeof uuid);
    printf("%s %s\n", uuid, name);
  }
  CALL("nvmlShutdown", (void));
  return count == 0;
}

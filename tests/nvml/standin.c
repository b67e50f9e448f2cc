/* A stand-in for libnvidia-ml. Each nvmlInit reads the file LIBRARY.scenario, which tests/common/nvml.rs writes,
 * and adds a line to LIBRARY.starts.
 *
 * -DMINIMAL leaves out all but the oldest functions. -DNVML_H='"path/nvml.h"' checks the signatures against NVIDIA's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

#ifdef NVML_H
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include NVML_H
#else
#include "types.h"
#endif

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };
enum { DEVICES = 512, LINKS = 18, MIG_PLACES = 7, TEXT = 96, PATH = 4096, MASK_WORDS = 16 };

/* A GPU, or a MIG instance if it has a parent. */
struct nvmlDevice_st {
    char pci[32], name[TEXT], uuid[TEXT], links[LINKS][32], failing[TEXT];
    unsigned minor, memory_mib, width, generation, ecc_errors, remapping_failed, mig_mode, link_count, failure;
    unsigned long mask[MASK_WORDS];
    nvmlDevice_t parent;
    unsigned place, gpu_instance, compute_instance;
};

static struct nvmlDevice_st devices[DEVICES];
static nvmlDevice_t gpus[DEVICES];
static unsigned device_count, gpu_count;
static char version[TEXT];

/* Returns the scenario's error if the running function is the one that it names, or it names them all. */
#define MAY_FAIL(device) \
    if ((device)->failure && strstr(__func__, (device)->failing)) return (device)->failure

static FILE *open_beside(const char *suffix, const char *mode) {
    Dl_info library;
    char path[PATH];
    dladdr(devices, &library);
    snprintf(path, sizeof path, "%s.%s", library.dli_fname, suffix);
    return fopen(path, mode);
}

static int is_still(const char *line) {
    char first[TEXT] = "";
    FILE *file = open_beside("scenario", "r");
    if (!file) return 0;
    int same = fgets(first, sizeof first, file) && !strcmp(first, line);
    fclose(file);
    return same;
}

/* A killed process cannot be reaped while another traces it, which to its parent is like one stuck in the kernel.
 * The tracer goes when the scenario changes or is removed. */
static void become_unkillable(const char *line) {
    pid_t stuck = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork() == 0) {
        if (ptrace(PTRACE_SEIZE, stuck, 0, 0) == 0)
            while (is_still(line)) usleep(20000);
        _exit(0);
    }
}

static void read_device(const char *line, nvmlDevice_t device) {
    unsigned cpu;
    sscanf(line, "name %95[^\n]", device->name);
    sscanf(line, "uuid %95[^\n]", device->uuid);
    sscanf(line, "minor %u", &device->minor);
    sscanf(line, "memory %u", &device->memory_mib);
    sscanf(line, "pcie %u %u", &device->generation, &device->width);
    sscanf(line, "defects %u %u", &device->ecc_errors, &device->remapping_failed);
    sscanf(line, "mig %u", &device->mig_mode);
    sscanf(line, "fail %u %95s", &device->failure, device->failing);
    if (sscanf(line, "cpu %u", &cpu) == 1 && cpu < MASK_WORDS * 64) device->mask[cpu / 64] |= 1UL << cpu % 64;
    if (device->link_count < LINKS && sscanf(line, "link %31s", device->links[device->link_count]) == 1)
        device->link_count++;
}

nvmlReturn_t nvmlInit_v2(void) {
    FILE *starts = open_beside("starts", "a"), *scenario = open_beside("scenario", "r");
    if (starts) fprintf(starts, "%d\n", getpid()), fclose(starts);
    if (!scenario) return DRIVER_NOT_LOADED;

    char line[256];
    unsigned number, result = OK;
    memset(devices, 0, sizeof devices);
    device_count = gpu_count = 0;
    while (fgets(line, sizeof line, scenario) && device_count < DEVICES) {
        nvmlDevice_t next = &devices[device_count];
        if (!strcmp(line, "unkillable\n")) become_unkillable(line);
        if (!strcmp(line, "unkillable\n") || !strcmp(line, "hang\n"))
            for (;;) pause();
        if (!strcmp(line, "crash\n")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
        if (!strcmp(line, "leak\n")) open("/dev/null", O_RDONLY);
        if (!strcmp(line, "chatter\n")) puts("{ chatter"), fflush(stdout), fputs("chatter\n", stderr);
        if (sscanf(line, "sleep %u", &number) == 1) usleep(number * 1000);
        sscanf(line, "error %u", &result);
        sscanf(line, "version %95s", version);
        if (sscanf(line, "gpu %31s", next->pci) == 1) {
            gpus[gpu_count++] = &devices[device_count++];
        } else if (sscanf(line, "instance %u %u %u", &next->place, &next->gpu_instance, &next->compute_instance) == 3) {
            devices[device_count++].parent = gpus[gpu_count - 1];
        } else if (device_count > 0) {
            read_device(line, next - 1);
        }
    }
    fclose(scenario);
    return result;
}

static nvmlReturn_t give_text(const char *text, char *to, unsigned size) {
    snprintf(to, size, "%s", text);
    return OK;
}

static nvmlReturn_t give_number(unsigned number, unsigned *to) {
    *to = number;
    return OK;
}

static nvmlReturn_t give_address(const char *address, nvmlPciInfo_t *pci) {
    memset(pci, 0, sizeof *pci);
    sscanf(address, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
    pci->pciDeviceId = 0x20b010de;
    return OK;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return give_number(gpu_count, count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= gpu_count) return INVALID_ARGUMENT;
    MAY_FAIL(gpus[index]);
    *device = gpus[index];
    return OK;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    MAY_FAIL(device);
    return give_address(device->pci, pci);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    MAY_FAIL(device);
    return give_number(device->minor, minor);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    MAY_FAIL(device);
    return give_text(device->name, name, size);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    MAY_FAIL(device);
    return give_text(device->uuid, uuid, size);
}

#ifndef MINIMAL

nvmlReturn_t nvmlShutdown(void) { return OK; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *to, unsigned size) { return give_text(version, to, size); }

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    MAY_FAIL(device);
    *memory = (nvmlMemory_t){.total = (unsigned long long)device->memory_mib << 20};
    return OK;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    MAY_FAIL(device);
    if (memory->version != (sizeof *memory | 2 << 24)) return INVALID_ARGUMENT;
    memory->total = (unsigned long long)device->memory_mib << 20;
    return OK;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    MAY_FAIL(device);
    *major = 8, *minor = 0;
    return OK;
}

#define NUMBER(function, value) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *to) { \
        MAY_FAIL(device); \
        return give_number(value, to); \
    }
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, device->generation)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, 4)
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, device->width)
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, 16)
NUMBER(nvmlDeviceGetMaxMigDeviceCount, device->mig_mode ? MIG_PLACES : 0)
NUMBER(nvmlDeviceGetGpuInstanceId, device->gpu_instance)
NUMBER(nvmlDeviceGetComputeInstanceId, device->compute_instance)

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned words, unsigned long *mask) {
    MAY_FAIL(device);
    for (unsigned word = 0; word < words; word++) mask[word] = word < MASK_WORDS ? device->mask[word] : 0;
    return OK;
}

/* Only the count of uncorrected (1) errors since the driver was loaded (0) is the scenario's: the others mean no fault. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    MAY_FAIL(device);
    *count = type == 1 && counter == 0 ? device->ecc_errors : 3;
    return OK;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    MAY_FAIL(device);
    if (device->mig_mode) return NOT_SUPPORTED;
    *corrected = *uncorrected = *pending = 1;
    return give_number(device->remapping_failed, failed);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    MAY_FAIL(device);
    if (device->link_count == 0) return NOT_SUPPORTED;
    *active = link < device->link_count;
    return OK;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    MAY_FAIL(device);
    if (link >= device->link_count) return INVALID_ARGUMENT;
    *type = strcmp(device->links[link], "switch") ? 0 : 2;
    return OK;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    MAY_FAIL(device);
    if (link >= device->link_count) return INVALID_ARGUMENT;
    return give_address(strcmp(device->links[link], "switch") ? device->links[link] : "ffffffff:ff:ff", pci);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    MAY_FAIL(device);
    *current = *pending = device->mig_mode;
    return OK;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t parent, unsigned place, nvmlDevice_t *instance) {
    MAY_FAIL(parent);
    for (nvmlDevice_t device = devices; device < devices + device_count; device++)
        if (device->parent == parent && device->place == place) return *instance = device, OK;
    return NOT_FOUND;
}

/* Slices follow memory as on an A100 with 40 GB. */
nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    MAY_FAIL(device);
    if (!device->parent) return NOT_SUPPORTED;
    unsigned slices = (device->memory_mib + 5119) / 5120;
    *attributes = (nvmlDeviceAttributes_t){
        .gpuInstanceSliceCount = slices, .computeInstanceSliceCount = slices, .memorySizeMB = device->memory_mib};
    return OK;
}

#endif

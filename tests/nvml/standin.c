/* A stand-in for libnvidia-ml. Each nvmlInit reads the file LIBRARY.scenario, which tests/common/nvml.rs writes,
 * and adds a line to LIBRARY.starts. Each validation of an InfoROM adds one to LIBRARY.validations.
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

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, VERSION_MISMATCH = 25 };
enum { DEVICES = 512, LINKS = 36, FIELDS = 8, MIG_PLACES = 7, TEXT = 96, PATH = 4096, MASK_WORDS = 16 };

/* A GPU, or a MIG instance if it has a parent. */
struct nvmlDevice_st {
    char pci[32], name[TEXT], uuid[TEXT], links[LINKS][32], failing[TEXT];
    unsigned minor, memory_mib, width, generation, ecc_errors, remapping_failed, mig_mode, link_count, failure;
    unsigned remapping_pending, unrepairable, sram_exceeded, clocks, replays, module, has_links, asleep, field_count;
    char serial[TEXT];
    struct { unsigned version, state, status, mask, summary, clique; unsigned char cluster[16]; } fabric;
    struct { unsigned id, error; unsigned long long value; } fields[FIELDS];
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
    sscanf(line, "worn %u %u %u", &device->remapping_pending, &device->unrepairable, &device->sram_exceeded);
    sscanf(line, "clocks %u", &device->clocks);
    sscanf(line, "replays %u", &device->replays);
    sscanf(line, "serial %95s", device->serial);
    sscanf(line, "module %u", &device->module);
    sscanf(line, "nvlinks %u %u", &device->has_links, &device->asleep);
    sscanf(line, "fabric %u %u %u %u %u", &device->fabric.version, &device->fabric.state, &device->fabric.status,
           &device->fabric.mask, &device->fabric.summary);
    char cluster[33];
    if (sscanf(line, "domain %32s %u", cluster, &device->fabric.clique) == 2)
        for (unsigned at = 0; at < 16; at++) sscanf(cluster + 2 * at, "%2hhx", device->fabric.cluster + at);
    __auto_type field = device->fields + device->field_count;
    if (device->field_count < FIELDS && sscanf(line, "field %u %llu %u", &field->id, &field->value, &field->error) == 3)
        device->field_count++;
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
NUMBER(nvmlDeviceGetModuleId, device->module)
NUMBER(nvmlDeviceGetPcieReplayCounter, device->replays)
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
    *corrected = *uncorrected = 1;
    *pending = device->remapping_pending;
    return give_number(device->remapping_failed, failed);
}

#define WORD(function, value) \
    nvmlReturn_t function(nvmlDevice_t device, char *to, unsigned size) { \
        MAY_FAIL(device); \
        return give_text(value, to, size); \
    }
WORD(nvmlDeviceGetSerial, device->serial)
WORD(nvmlDeviceGetBoardPartNumber, "692-2G506-0200-002")
WORD(nvmlDeviceGetVbiosVersion, "92.00.45.00.03")

nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) {
    FILE *log = open_beside("validations", "a");
    if (log) fputs("\n", log), fclose(log);
    MAY_FAIL(device);
    return OK;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    MAY_FAIL(device);
    *reasons = device->clocks;
    return OK;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, nvmlUnrepairableMemoryStatus_v1_t *status) {
    MAY_FAIL(device);
    return give_number(device->unrepairable, &status->bUnrepairableMemory);
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_v1_t *status) {
    MAY_FAIL(device);
    if (status->version != (sizeof *status | 1 << 24)) return VERSION_MISMATCH;
    return give_number(device->sram_exceeded, &status->bThresholdExceeded);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    MAY_FAIL(device);
    *info = (nvmlGpuFabricInfo_t){.state = device->fabric.state, .status = device->fabric.status};
    memcpy(info->clusterUuid, device->fabric.cluster, 16), info->cliqueId = device->fabric.clique;
    return device->fabric.version ? OK : NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfo_v3_t *info) {
    MAY_FAIL(device);
    unsigned version = info->version >> 24, size = version == 3 ? sizeof *info : sizeof(nvmlGpuFabricInfo_v2_t);
    if (device->fabric.version < 2) return NOT_SUPPORTED;
    if (version > device->fabric.version || info->version != (size | version << 24)) return VERSION_MISMATCH;
    info->state = device->fabric.state, info->status = device->fabric.status, info->healthMask = device->fabric.mask;
    memcpy(info->clusterUuid, device->fabric.cluster, 16), info->cliqueId = device->fabric.clique;
    if (version == 3) info->healthSummary = device->fabric.summary;
    return OK;
}

/* Field 165 is a link's state, and an integer of 32 bits (1) like the flags; the counters have 64 (3). */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    MAY_FAIL(device);
    for (nvmlFieldValue_t *to = values; to < values + count; to++) {
        to->nvmlReturn = to->fieldId == 165 ? OK : NOT_SUPPORTED;
        to->valueType = 1, to->value.ullVal = -1;
        to->value.uiVal = to->scopeId < device->asleep ? 2 : to->scopeId < device->link_count;
        for (unsigned at = 0; at < device->field_count; at++)
            if (device->fields[at].id == to->fieldId)
                to->nvmlReturn = device->fields[at].error, to->valueType = 3, to->value.ullVal = device->fields[at].value;
    }
    return OK;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    MAY_FAIL(device);
    if (device->link_count == 0 && !device->has_links) return NOT_SUPPORTED;
    if (link >= LINKS) return INVALID_ARGUMENT;
    *active = link < device->link_count && link >= device->asleep;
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

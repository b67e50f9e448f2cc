/* The layout of the few NVML types that the stand-in uses. */

typedef unsigned nvmlReturn_t, nvmlEnableState_t, nvmlMemoryErrorType_t, nvmlEccCounterType_t, nvmlIntNvLinkDeviceType_t;
typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;

typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

typedef struct {
    unsigned engines[6], gpuInstanceSliceCount, computeInstanceSliceCount;
    unsigned long long memorySizeMB;
} nvmlDeviceAttributes_t;

typedef struct {
    unsigned fieldId, scopeId;
    long long times[2];
    unsigned valueType, nvmlReturn;
    union { unsigned uiVal; unsigned long long ullVal; } value;
} nvmlFieldValue_t;

typedef struct {
    unsigned bUnrepairableMemory;
} nvmlUnrepairableMemoryStatus_v1_t;

typedef struct {
    unsigned version;
    unsigned long long counts[11];
    unsigned bThresholdExceeded;
} nvmlEccSramErrorStatus_v1_t;

#define FABRIC unsigned char clusterUuid[16]; unsigned status, cliqueId; unsigned char state
typedef struct { FABRIC; } nvmlGpuFabricInfo_t;
typedef struct { unsigned version; FABRIC; unsigned healthMask; } nvmlGpuFabricInfo_v2_t;
typedef struct { unsigned version; FABRIC; unsigned healthMask; unsigned char healthSummary; } nvmlGpuFabricInfo_v3_t;

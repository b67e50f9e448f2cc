//! Asks NVIDIA's management library about its GPUs. It runs in a child process.
#![allow(unsafe_code, reason = "nvml-wrapper lacks a few calls")]

use std::{
    error::Error as _,
    ffi::{c_uint, c_ulong},
    path::Path,
};

use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{EccCounter, MemoryError},
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{
    NVML_DEVICE_MIG_ENABLE, NVML_NVLINK_MAX_LINKS,
    nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH as SWITCH, nvmlMemory_t,
    nvmlReturn_enum_NVML_ERROR_NOT_READY as NOT_READY,
};
use rustix::thread;

use super::driver::{Answer, Details, Failure, LinkEnd, Listed, Listing, Mig, Trouble};
use crate::hardware::{CpuSet, Defect, MigInstance, Minor, PciAddress, PcieLink, Text};

const LIBRARY: &str = "libnvidia-ml.so.1";
const CONTROL_DEVICE: &str = "/dev/nvidiactl";
/// As many as Linux can be built for.
const MASK_BITS: u32 = 8192;
/// Far above what exists, so that a nonsensical count ends.
const COUNT_LIMIT: u32 = 256;

pub fn ask(library: Option<&Path>) -> Answer {
    let allowed_cpus = unbind();
    // The loader would look for a bare name only among the system's libraries.
    let file = library.and_then(|path| path.canonicalize().ok());
    let path = file.as_deref().or(library).unwrap_or(LIBRARY.as_ref());
    let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(|error| failure(error, library))?;
    let listing = list(&nvml, allowed_cpus).map_err(|error| failure(error, library));
    if nvml.lib().nvmlShutdown.is_err() {
        // Dropping it would panic.
        std::mem::forget(nvml);
    }
    listing
}

/// NVML cuts its masks down to our CPUs, so take all that the cgroup allows. Gives those.
fn unbind() -> Option<CpuSet> {
    let mut all = thread::CpuSet::new();
    (0..thread::CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
    let _ = thread::sched_setaffinity(None, &all);
    let allowed = thread::sched_getaffinity(None).ok()?;
    Some((0..thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32).collect())
}

fn failure(error: NvmlError, library: Option<&Path>) -> Failure {
    match error {
        NvmlError::LibloadingError(error) => Failure::NoLibrary {
            named: library.is_some(),
            exists: library.is_some_and(Path::exists),
            cause: error.source().unwrap_or(&error).to_string().into(),
        },
        NvmlError::LibRmVersionMismatch => Failure::Mismatch,
        NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound | NvmlError::UnexpectedVariant(NOT_READY) => {
            Failure::NotLoaded
        }
        NvmlError::Timeout => Failure::Busy,
        _ if library.is_none() && !Path::new(CONTROL_DEVICE).exists() => Failure::NotLoaded,
        error if is_denied(&error) => Failure::Denied,
        error => Failure::Other(error.to_string().into()),
    }
}

fn is_denied(error: &NvmlError) -> bool {
    matches!(error, NvmlError::NoPermission | NvmlError::OperatingSystem)
}

fn trouble(error: NvmlError) -> Trouble {
    match error {
        NvmlError::GpuLost => Trouble::Lost("GPU is lost".into()),
        error if is_denied(&error) => Trouble::Denied,
        error => Trouble::Lost(error.to_string().into()),
    }
}

/// For a reading that is nice to have: only a GPU that is gone is an error.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(error),
        result => Ok(result.ok()),
    }
}

/// For a reading that any working GPU gives, unless it or its driver is too old to know the question.
fn expected<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, InvalidArg, NotSupported, Utf8Error};
    match result {
        Err(FailedToLoadSymbol(_) | FunctionNotFound | NotSupported | InvalidArg | Utf8Error(_)) => Ok(None),
        result => result.map(Some),
    }
}

fn text(value: Option<String>) -> Option<Text> {
    value.map(Text::from).filter(|text| !text.as_str().is_empty())
}

fn list(nvml: &Nvml, allowed_cpus: Option<CpuSet>) -> Result<Listing, NvmlError> {
    let mut listing = Listing { version: text(nvml.sys_driver_version().ok()), allowed_cpus, ..Listing::default() };
    for index in 0..nvml.device_count()?.min(COUNT_LIMIT) {
        match nvml.device_by_index(index).and_then(|device| Ok((device.pci_info()?, device))) {
            Ok((info, device)) => listing.gpus.push(Listed {
                pci: info.bus_id.parse().unwrap_or(PciAddress {
                    domain: info.domain,
                    bus: info.bus as u8,
                    device: info.device as u8 % 32,
                    function: 0,
                }),
                device_id: Some((info.pci_device_id >> 16) as u16).filter(|&id| id != 0),
                details: details(&device).map_err(trouble),
            }),
            // The library is at fault, not the GPU.
            Err(error @ NvmlError::FailedToLoadSymbol(_)) => return Err(error),
            Err(error) => listing.without_address.push(trouble(error)),
        }
    }
    Ok(listing)
}

fn details(device: &Device) -> Result<Details, NvmlError> {
    let pcie = PcieLink {
        generation: optional(device.current_pcie_link_gen())?,
        max_generation: optional(device.max_pcie_link_gen())?,
        width: optional(device.current_pcie_link_width())?,
        max_width: optional(device.max_pcie_link_width())?,
    };
    let capability = optional(device.cuda_compute_capability())?;
    let mask = optional(device.cpu_affinity((MASK_BITS / c_ulong::BITS) as usize))?;
    // With this unanswered, a split GPU would be offered whole.
    let mig_mode = expected(device.mig_mode())?;
    Ok(Details {
        name: text(optional(device.name())?),
        uuid: text(expected(device.uuid())?),
        minor: expected(device.minor_number())?.and_then(|minor| minor.try_into().ok()).map(Minor),
        memory_mib: memory_mib(device)?,
        compute_capability: capability.map(|version| format!("{}.{}", version.major, version.minor).into()),
        pcie: (pcie != PcieLink::default()).then_some(pcie),
        mask: mask.map_or_else(CpuSet::default, |words| {
            let is_set = |cpu: &u32| words[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1;
            (0..MASK_BITS).filter(is_set).collect()
        }),
        defects: defects(device)?,
        links: (0..NVML_NVLINK_MAX_LINKS).filter_map(|link| link_end(device, link)).collect(),
        mig: match mig_mode.filter(|mode| mode.current == NVML_DEVICE_MIG_ENABLE) {
            None => Mig::Off,
            Some(_) => mig_instances(device).map_or_else(|error| Mig::Unreadable(error.to_string().into()), Mig::On),
        },
    })
}

fn memory_mib(device: &Device) -> Result<Option<u64>, NvmlError> {
    let first_version = || {
        let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
        let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
        // SAFETY: the handle lives as long as `device`, and the call writes one `nvmlMemory_t`.
        nvml_try(unsafe { call(device.handle(), &raw mut memory) })?;
        Ok(memory.total)
    };
    // The wrapper calls the second version, which older drivers lack.
    let bytes = optional(device.memory_info().map(|memory| memory.total).or_else(|_| first_version()))?;
    Ok(bytes.map(|bytes| bytes >> 20))
}

fn defects(device: &Device) -> Result<Vec<Defect>, NvmlError> {
    let remapping_failed = || {
        let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
        let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
        // SAFETY: the handle lives as long as `device`, and the call writes one integer through each pointer.
        nvml_try(unsafe {
            call(device.handle(), &raw mut corrected, &raw mut uncorrected, &raw mut pending, &raw mut failed)
        })?;
        Ok(failed != 0)
    };
    // The aggregate counter never forgets an error that a reset has long since dealt with.
    let errors = optional(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))?;
    let uncorrectable = errors.is_some_and(|count| count > 0).then_some(Defect::UncorrectableMemory);
    let remapping = (optional(remapping_failed())? == Some(true)).then_some(Defect::RowRemappingFailed);
    Ok(uncorrectable.into_iter().chain(remapping).collect())
}

fn link_end(device: &Device, index: u32) -> Option<LinkEnd> {
    let link = device.link_wrapper_for(index);
    // The wrapper's `remote_device_type` drops the answer.
    let is_switch = || {
        let call = device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref().ok()?;
        let mut kind = 0;
        // SAFETY: the handle lives as long as `device`, and the call writes one integer.
        nvml_try(unsafe { call(device.handle(), index, &raw mut kind) }).ok()?;
        Some(kind == SWITCH)
    };
    if !link.is_active().ok()? {
        None
    } else if is_switch() == Some(true) {
        Some(LinkEnd::Switch)
    } else {
        link.remote_pci_info().ok()?.bus_id.parse().ok().map(LinkEnd::Device)
    }
}

fn mig_instances(parent: &Device) -> Result<Vec<MigInstance>, NvmlError> {
    // The count is of places, and any of them can be empty.
    let handles = (0..parent.mig_device_count()?.min(COUNT_LIMIT)).map(|index| parent.mig_device_by_index(index));
    handles.filter(|handle| !matches!(handle, Err(NvmlError::NotFound))).map(|handle| mig_instance(&handle?)).collect()
}

fn mig_instance(device: &Device) -> Result<MigInstance, NvmlError> {
    let lib = device.nvml().lib();
    let [gpu_instance, compute_instance] =
        [&lib.nvmlDeviceGetGpuInstanceId, &lib.nvmlDeviceGetComputeInstanceId].map(|call| {
            let call = nvml_sym(call.as_ref())?;
            let mut id: c_uint = 0;
            // SAFETY: the handle lives as long as `device`, and the call writes one integer.
            nvml_try(unsafe { call(device.handle(), &raw mut id) }).map(|()| id)
        });
    // An instance is named like `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
    let profile = match device.name().ok().as_ref().and_then(|name| name.rsplit_once("MIG ")) {
        Some((_, profile)) => profile.to_owned(),
        None => {
            let size = device.attributes()?;
            let (all, own) = (size.gpu_instance_slice_count, size.compute_instance_slice_count);
            let part = if own < all { format!("{own}c.") } else { String::new() };
            format!("{part}{all}g.{}gb", size.memory_size_mb.div_ceil(1024))
        }
    };
    Ok(MigInstance {
        profile: profile.into(),
        uuid: text(expected(device.uuid())?),
        gpu_instance: gpu_instance?,
        compute_instance: compute_instance?,
        memory_mib: memory_mib(device)?.filter(|&mib| mib > 0),
        devices: Vec::new(),
    })
}

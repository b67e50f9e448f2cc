//! Asks NVIDIA's management library about its GPUs. It runs in a child process.
#![allow(unsafe_code, reason = "nvml-wrapper lacks a few calls")]

mod vitals;

use std::{
    error::Error as _,
    ffi::{c_uint, c_ulong},
    path::Path,
};

use nvml_wrapper::{
    Device, Nvml,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{
    NVML_DEVICE_MIG_ENABLE, nvmlMemory_t, nvmlReturn_enum_NVML_ERROR_NOT_READY as NOT_READY,
};
use rustix::thread;

use super::{
    Depth,
    driver::{Answer, Details, Failure, Listed, Listing, Mig, Trouble},
    machine::Labels,
};
use crate::hardware::{CpuSet, MigInstance, Minor, PciAddress, PcieLink, Text};
use vitals::Examination;

const LIBRARY: &str = "libnvidia-ml.so.1";
const CONTROL_DEVICE: &str = "/dev/nvidiactl";
/// As many as Linux can be built for.
const MASK_BITS: u32 = 8192;
/// Far above what exists, so that a nonsensical count ends.
const COUNT_LIMIT: u32 = 256;

pub fn ask(library: Option<&Path>, depth: Depth) -> Answer {
    let allowed_cpus = unbind();
    // The loader would look for a bare name only among the system's libraries.
    let file = library.and_then(|path| path.canonicalize().ok());
    let path = file.as_deref().or(library).unwrap_or(LIBRARY.as_ref());
    let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(|error| failure(error, library))?;
    let listing = list(&nvml, allowed_cpus, depth).map_err(|error| failure(error, library));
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
        NvmlError::ResetRequired => Trouble::ResetRequired,
        error if is_denied(&error) => Trouble::Denied,
        error => Trouble::Lost(error.to_string().into()),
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

fn list(nvml: &Nvml, allowed_cpus: Option<CpuSet>, depth: Depth) -> Result<Listing, NvmlError> {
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
                details: details(&device, depth).map_err(trouble),
            }),
            // The library is at fault, not the GPU.
            Err(error @ NvmlError::FailedToLoadSymbol(_)) => return Err(error),
            Err(error) => listing.without_address.push(trouble(error)),
        }
    }
    Ok(listing)
}

fn details(device: &Device, depth: Depth) -> Result<Details, NvmlError> {
    let mut exam = Examination::new(device);
    let pcie = PcieLink {
        generation: exam.optional(device.current_pcie_link_gen())?,
        max_generation: exam.optional(device.max_pcie_link_gen())?,
        width: exam.optional(device.current_pcie_link_width())?,
        max_width: exam.optional(device.max_pcie_link_width())?,
    };
    let capability = exam.optional(device.cuda_compute_capability())?;
    let mask = exam.optional(device.cpu_affinity((MASK_BITS / c_ulong::BITS) as usize))?;
    let unreadable = |error: NvmlError| Mig::Unreadable(error.to_string().into());
    // With this unanswered, a split GPU would be offered whole. None before Ampere can be split.
    let mig = match device.mig_mode() {
        Err(error @ NvmlError::InvalidArg) if capability.as_ref().is_none_or(|it| it.major >= 8) => unreadable(error),
        mode => match expected(mode)?.filter(|mode| mode.current == NVML_DEVICE_MIG_ENABLE) {
            Some(_) => mig_instances(device).map_or_else(unreadable, Mig::On),
            None => Mig::Off,
        },
    };
    let labels = Labels {
        serial: text(exam.optional(device.serial())?),
        part_number: text(exam.optional(device.board_part_number())?),
        vbios: text(exam.optional(device.vbios_version())?),
        slot: None,
        // A card is module 0.
        module: exam.optional(vitals::module(device))?.filter(|&module| module != 0),
    };
    Ok(Details {
        name: text(exam.optional(device.name())?),
        uuid: text(expected(device.uuid())?),
        minor: expected(device.minor_number())?.and_then(|minor| minor.try_into().ok()).map(Minor),
        memory_mib: exam.optional(memory_mib(device))?,
        compute_capability: capability.map(|version| format!("{}.{}", version.major, version.minor).into()),
        pcie: (pcie != PcieLink::default()).then_some(pcie),
        mask: mask.map_or_else(CpuSet::default, |words| {
            let is_set = |cpu: &u32| words[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1;
            (0..MASK_BITS).filter(is_set).collect()
        }),
        defects: exam.memory()?,
        links: exam.nvlinks(depth)?,
        mig,
        labels,
        vitals: exam.finish(depth)?,
    })
}

fn memory_mib(device: &Device) -> Result<u64, NvmlError> {
    let first_version = || {
        let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
        let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
        // SAFETY: the handle lives as long as `device`, and the call writes one `nvmlMemory_t`.
        nvml_try(unsafe { call(device.handle(), &raw mut memory) })?;
        Ok(memory.total)
    };
    // The wrapper calls the second version, which older drivers lack.
    device.memory_info().map(|memory| memory.total).or_else(|_| first_version()).map(|bytes| bytes >> 20)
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
        memory_mib: Examination::new(device).optional(memory_mib(device))?.filter(|&mib| mib > 0),
        devices: Vec::new(),
    })
}

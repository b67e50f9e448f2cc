//! Asks NVML about one GPU's health.

use std::ffi::{c_int, c_uint};

use nvml_wrapper::{
    Device,
    enum_wrappers::device::{EccCounter, MemoryError},
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{self as sys, field_id::*, nvmlDevice_t, nvmlFieldValue_t, nvmlReturn_t};

use crate::{
    hardware::Defect,
    probe::{
        Depth,
        driver::{Fabric, LinkEnd, Query, Vitals},
    },
};

/// nvml.h allows so many since API 13, and the bindings have the earlier 18.
const NVLINKS: u32 = 36;
const ARGUMENT_VERSION_MISMATCH: u32 = sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

pub struct Examination<'a> {
    device: &'a Device<'a>,
    vitals: Vitals,
}

/// NVML's tag for one version of a struct.
fn version<T>(number: u32) -> c_uint {
    size_of::<T>() as c_uint | number << 24
}

/// Whether the GPU or its driver does not know the question.
fn is_unsupported(error: &NvmlError) -> bool {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, NotSupported, UnexpectedVariant, VgpuEccNotSupported};
    matches!(
        error,
        FailedToLoadSymbol(_)
            | FunctionNotFound
            | NotSupported
            | VgpuEccNotSupported
            | UnexpectedVariant(ARGUMENT_VERSION_MISMATCH)
    )
}

/// Makes a call that fills `value`.
///
/// # Safety
/// `T` must be plain data that the call takes a pointer to, and its version field, if any, must be set.
unsafe fn fill<T>(
    device: &Device,
    call: Result<&unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t, NvmlError>,
    mut value: T,
) -> Result<T, NvmlError> {
    // SAFETY: the handle lives as long as `device`, and the caller vouches for the rest.
    nvml_try(unsafe { call?(device.handle(), &raw mut value) }).map(|()| value)
}

pub fn module(device: &Device) -> Result<u32, NvmlError> {
    // SAFETY: the call writes one integer.
    unsafe { fill(device, nvml_sym(device.nvml().lib().nvmlDeviceGetModuleId.as_ref()), 0) }
}

impl<'a> Examination<'a> {
    pub fn new(device: &'a Device<'a>) -> Self {
        Self { device, vitals: Vitals::default() }
    }

    /// For a reading that is nice to have: only a GPU that is gone is an error.
    pub fn optional<T>(&mut self, result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
        match result {
            Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
            Err(NvmlError::ResetRequired) => self.vitals.refuses_until_reset = true,
            Err(NvmlError::CorruptedInfoROM) => self.vitals.is_inforom_corrupt = true,
            _ => {}
        }
        Ok(result.ok())
    }

    /// For a reading of health, whose failure must not pass for a good one.
    fn reading<T>(&mut self, query: Query, result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
        match &result {
            Err(NvmlError::CorruptedInfoROM) if query == Query::Inforom => {}
            Err(error) if !is_unsupported(error) => _ = self.vitals.failures.insert(query, error.to_string().into()),
            _ => {}
        }
        self.optional(result)
    }

    /// Each is an id and a scope. The wrapper can give no scope.
    fn fields(&mut self, query: Query, wanted: &[(u32, u32)]) -> Result<Vec<Option<u64>>, NvmlError> {
        // SAFETY: the struct holds only numbers.
        let blank: nvmlFieldValue_t = unsafe { std::mem::zeroed() };
        let request = |&(field, scope): &_| nvmlFieldValue_t { fieldId: field, scopeId: scope, ..blank };
        let mut fields: Vec<_> = wanted.iter().map(request).collect();
        let mut ask = || {
            let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
            // SAFETY: the handle lives as long as `device`, and the call writes as many structs as it is told.
            nvml_try(unsafe { call(self.device.handle(), fields.len() as c_int, fields.as_mut_ptr()) })
        };
        // That is how a driver answers for a field that is newer than itself.
        let known =
            |result| if let Err(NvmlError::InvalidArg) = result { Err(NvmlError::NotSupported) } else { result };
        let all = if wanted.is_empty() { Ok(()) } else { known(ask()) };
        if self.reading(query, all)?.is_none() {
            return Ok(vec![None; wanted.len()]);
        }
        let value = |field: &nvmlFieldValue_t| {
            // SAFETY: all of the union was zeroed, and any bits make a number.
            let (short, long) = unsafe { (field.value.uiVal, field.value.ullVal) };
            let is_short = field.valueType == sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            Ok(self
                .reading(query, known(nvml_try(field.nvmlReturn)))?
                .map(|()| if is_short { short.into() } else { long }))
        };
        fields.iter().map(value).collect()
    }

    fn field(&mut self, query: Query, id: u32) -> Result<Option<u64>, NvmlError> {
        Ok(self.fields(query, &[(id, 0)])?[0])
    }

    fn sum(&mut self, query: Query, wanted: &[(u32, u32)]) -> Result<Option<u64>, NvmlError> {
        Ok(self.fields(query, wanted)?.into_iter().flatten().reduce(u64::saturating_add))
    }

    pub fn memory(&mut self) -> Result<Vec<Defect>, NvmlError> {
        // The aggregate counter never forgets an error that a reset has long since dealt with.
        let errors = self.device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
        let uncorrectable = self.reading(Query::Ecc, errors)? > Some(0);
        let [pending, failed] = match self.reading(Query::Remapping, self.remapped_rows())? {
            Some(flags) => flags.map(|flag| flag != 0),
            // The call is not supported while there are MIG instances.
            None => [
                self.field(Query::Remapping, NVML_FI_DEV_REMAPPED_PENDING)? > Some(0),
                self.field(Query::Remapping, NVML_FI_DEV_REMAPPED_FAILURE)? > Some(0),
            ],
        };
        self.vitals.is_remapping_pending = pending;
        self.vitals.is_retirement_pending = match self.field(Query::Retirement, NVML_FI_DEV_RETIRED_PENDING)? {
            Some(flag) => flag != 0,
            None => self.reading(Query::Retirement, self.device.are_pages_pending_retired())? == Some(true),
        };
        let retired = [(NVML_FI_DEV_RETIRED_SBE, 0), (NVML_FI_DEV_RETIRED_DBE, 0)];
        self.vitals.retired_pages = self.sum(Query::Repair, &retired)?;
        self.vitals.is_unrepairable = self.reading(Query::Repair, self.unrepairable())? == Some(true);
        self.vitals.exceeds_sram_threshold = self.reading(Query::Repair, self.sram_threshold())? == Some(true);
        let defects = [(uncorrectable, Defect::UncorrectableMemory), (failed, Defect::RowRemappingFailed)];
        Ok(defects.into_iter().filter_map(|(has, defect)| has.then_some(defect)).collect())
    }

    /// Whether a remapping is pending, and whether one has failed.
    fn remapped_rows(&self) -> Result<[u32; 2], NvmlError> {
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
        let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
        // SAFETY: the handle lives as long as `device`, and the call writes one integer through each pointer.
        nvml_try(unsafe {
            call(self.device.handle(), &raw mut corrected, &raw mut uncorrected, &raw mut pending, &raw mut failed)
        })?;
        Ok([pending, failed])
    }

    fn unrepairable(&self) -> Result<bool, NvmlError> {
        // SAFETY: nvml.h has this signature, with a struct of one integer. The bindings are older than the call.
        let call = unsafe { self.device.nvml().lib().__library.get(b"nvmlDeviceGetUnrepairableMemoryFlag_v1\0") };
        let call = call.map_err(|_| NvmlError::FunctionNotFound)?;
        // SAFETY: as above.
        Ok(unsafe { fill::<c_uint>(self.device, Ok(&*call), 0) }? != 0)
    }

    fn sram_threshold(&self) -> Result<bool, NvmlError> {
        type Status = sys::nvmlEccSramErrorStatus_v1_t;
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref());
        // SAFETY: the struct holds only numbers, and has its version.
        match unsafe { fill(self.device, call, Status { version: version::<Status>(1), ..std::mem::zeroed() }) } {
            // Only root may ask.
            Err(NvmlError::NoPermission) => Err(NvmlError::NotSupported),
            status => Ok(status?.bThresholdExceeded != 0),
        }
    }

    /// Gives the far end of each link that is up or asleep, where that is known.
    pub fn nvlinks(&mut self, depth: Depth) -> Result<Vec<LinkEnd>, NvmlError> {
        let (mut up, mut inactive) = (Vec::new(), Vec::new());
        for link in 0..NVLINKS {
            let state = self.link_state(link);
            if matches!(state, Err(NvmlError::InvalidArg)) {
                break;
            }
            match self.reading(Query::NvLinks, state)? {
                Some(0) => inactive.push((NVML_FI_DEV_NVLINK_GET_STATE, link)),
                Some(_) => up.push(link),
                None => {}
            }
        }
        for (state, (_, link)) in self.fields(Query::NvLinks, &inactive)?.into_iter().zip(&inactive) {
            up.extend((state == Some(sys::NVML_NVLINK_STATE_SLEEP.into())).then_some(*link));
        }
        let is_known = up.len() + inactive.len() > 0 && !self.vitals.failures.contains_key(&Query::NvLinks);
        self.vitals.nvlinks_up = is_known.then_some(up.len() as u32);
        if depth.counters && !up.is_empty() {
            self.link_counters(&up)?;
        }
        Ok(up.into_iter().filter_map(|link| self.link_end(link)).collect())
    }

    fn link_state(&self, link: u32) -> Result<u32, NvmlError> {
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetNvLinkState.as_ref())?;
        let mut state = 0;
        // SAFETY: the handle lives as long as `device`, and the call writes one integer.
        nvml_try(unsafe { call(self.device.handle(), link, &raw mut state) }).map(|()| state)
    }

    fn link_end(&self, link: u32) -> Option<LinkEnd> {
        // The wrapper's `remote_device_type` drops the answer.
        let is_switch = || {
            let call = self.device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref().ok()?;
            let mut kind = 0;
            // SAFETY: the handle lives as long as `device`, and the call writes one integer.
            nvml_try(unsafe { call(self.device.handle(), link, &raw mut kind) }).ok()?;
            Some(kind == sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH)
        };
        if is_switch() == Some(true) {
            return Some(LinkEnd::Switch);
        }
        self.device.link_wrapper_for(link).remote_pci_info().ok()?.bus_id.parse().ok().map(LinkEnd::Device)
    }

    /// Older chips have totals, and newer ones count for each link.
    fn link_counters(&mut self, links: &[u32]) -> Result<(), NvmlError> {
        let mut count = |totals: [u32; 2], each: &[u32]| match self.sum(Query::Counters, &totals.map(|id| (id, 0)))? {
            None => {
                let wanted: Vec<_> = itertools::iproduct!(each.iter().copied(), links.iter().copied()).collect();
                self.sum(Query::Counters, &wanted)
            }
            total => Ok(total),
        };
        let retries = count(
            [NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL],
            &[
                NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
                NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
                NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
            ],
        )?;
        let crc_errors = count(
            [NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL],
            &[NVML_FI_DEV_NVLINK_ERROR_DL_CRC, NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS],
        )?;
        (self.vitals.nvlink_retries, self.vitals.nvlink_crc_errors) = (retries, crc_errors);
        Ok(())
    }

    /// The newest version that the driver knows. Each has all that the one before has.
    fn fabric(&self) -> Result<Fabric, NvmlError> {
        let (device, lib) = (self.device, self.device.nvml().lib());
        let registration = |state: u8, status, uuid: [u8; 16], clique| {
            let cluster_uuid = format!("{:032x}", u128::from_be_bytes(uuid)).into();
            Fabric { state: state.into(), status, cluster_uuid, clique, ..Fabric::default() }
        };
        let versioned = |version| {
            let call = nvml_sym(lib.nvmlDeviceGetGpuFabricInfoV.as_ref());
            // SAFETY: the struct holds only numbers, and begins as the second version does.
            let info = unsafe { fill(device, call, sys::nvmlGpuFabricInfo_v3_t { version, ..std::mem::zeroed() }) }?;
            let (health_mask, health_summary) = (info.healthMask, info.healthSummary.into());
            Ok(Fabric {
                health_mask,
                health_summary,
                ..registration(info.state, info.status, info.clusterUuid, info.cliqueId)
            })
        };
        let first = || {
            // SAFETY: the struct holds only numbers.
            let info = unsafe { fill(device, nvml_sym(lib.nvmlDeviceGetGpuFabricInfo.as_ref()), std::mem::zeroed()) }?;
            Ok(registration(info.state, info.status, info.clusterUuid, info.cliqueId))
        };
        let is_too_new = |error: &NvmlError| is_unsupported(error) || matches!(error, NvmlError::InvalidArg);
        let mut answer = versioned(version::<sys::nvmlGpuFabricInfo_v3_t>(3));
        if answer.as_ref().is_err_and(is_too_new) {
            answer = versioned(version::<sys::nvmlGpuFabricInfo_v2_t>(2));
        }
        if answer.as_ref().is_err_and(is_too_new) { first() } else { answer }
    }

    /// All that is not about memory or links.
    pub fn finish(mut self, depth: Depth) -> Result<Vitals, NvmlError> {
        let (device, lib) = (self.device, self.device.nvml().lib());
        self.vitals.recovery_action = self.field(Query::RecoveryAction, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)?;
        self.vitals.fabric = self.reading(Query::Fabric, self.fabric())?;
        // The call was renamed in API 12.2.
        let call = lib.nvmlDeviceGetCurrentClocksEventReasons.as_ref();
        let call = nvml_sym(call.or(lib.nvmlDeviceGetCurrentClocksThrottleReasons.as_ref()));
        // SAFETY: the call writes one integer.
        self.vitals.clock_events = self.reading(Query::Clocks, unsafe { fill(device, call, 0) })?;
        if depth.counters {
            self.vitals.pcie_replays = self.reading(Query::Counters, device.pcie_replay_counter())?.map(u64::from);
        }
        if depth.inforom {
            self.reading(Query::Inforom, device.validate_info_rom())?;
        }
        Ok(self.vitals)
    }
}

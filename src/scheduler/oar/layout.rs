//! What a node's hardware is in OAR's terms: the GPUs on offer, and the properties that describe them. Pure.

use itertools::Itertools;

use super::settings::{DeviceForm, ModelForm, Settings, is_reserved};
use crate::{
    hardware::{CoreIndex, CpuSet, Gpu, PciAddress, Text, Vendor},
    scheduler::{
        DesiredNode,
        devices::{self, Device},
    },
};

/// What one `gpu` id stands for: a whole GPU, a MIG instance or a compute partition.
#[derive(Debug)]
pub struct Unit<'a> {
    pub gpu: &'a Gpu,
    /// The value of `gpu_pci`, by which the id is known again after the devices are renumbered.
    pub key: String,
    pub device: Option<String>,
    pub share: &'a [CoreIndex],
    pub descriptions: Vec<Description<'a>>,
}

/// A property that users select on, and that decides no job's placement.
pub type Description<'a> = (&'a str, Option<String>);

#[derive(Debug)]
pub struct Layout<'a> {
    pub units: Vec<Unit<'a>>,
    /// On every row of the node.
    pub descriptions: Vec<Description<'a>>,
    /// On the rows without a GPU.
    pub without_gpu: Vec<Description<'a>>,
    pub notes: Vec<String>,
}

/// A comma list without ranges, since a range fails the job and turns its node Suspected.
pub fn cpuset(cpus: &CpuSet) -> String {
    cpus.iter().join(",")
}

/// An `Err` says why OAR cannot express the node.
pub fn of<'a>(node: &'a DesiredNode, settings: &'a Settings) -> Result<Layout<'a>, String> {
    let (hardware, names) = (&*node.hardware, &settings.properties);
    if let Some(name) =
        node.policy.properties.keys().find(|name| is_reserved(name.as_str()) || names.all().contains(&name.as_str()))
    {
        return Err(format!("the policy sets the property {name}, which OAR or hwmuster manages. Use another name"));
    }
    let notes = hardware.gpus.iter().filter_map(|gpu| {
        Some(format!("GPU {} is not offered, and its cores serve CPU jobs: {}", gpu.pci, obstacle(gpu, settings)?))
    });
    let mut devices = devices::of(node);
    devices.retain(|device| obstacle(device.gpu, settings).is_none());
    devices::split_cores(&mut devices, |cores, count, nth| {
        let start = |nth: usize| nth * (cores / count) + nth.min(cores % count);
        start(nth)..start(nth + 1)
    });
    let units: Vec<_> = devices.iter().map(|device| unit(node, device, settings)).try_collect()?;
    if let Some(unit) = units.iter().find(|unit| unit.share.is_empty()) {
        return Err(format!(
            "GPU {} gets no core, and in OAR a GPU is a property of cores. The node has more GPUs than cores for \
             jobs: reserve fewer cores, or leave GPUs out with --ignore-gpu",
            unit.key
        ));
    }
    let descriptions = named([
        (names.gpu_count.get(), Some(units.len().to_string())),
        (names.cpu_model.get(), hardware.cpu_model.as_ref().map(plain)),
        (names.memnode.get(), node.usable_memory_mib().map(|mib| mib.to_string())),
    ]);
    Ok(Layout { units, descriptions, without_gpu: describe(None, settings), notes: notes.collect() })
}

fn unit<'a>(node: &DesiredNode, offered: &Device<'a>, settings: &'a Settings) -> Result<Unit<'a>, String> {
    let gpu = offered.gpu;
    let known = |device: Option<String>| match settings.properties.gpudevice.get() {
        Some(_) if device.is_none() => {
            Err(format!("the device file of GPU {} is not known. Probe it with its driver loaded", gpu.pci))
        }
        _ => Ok(device),
    };
    let device = match (settings.gpudevice_form, gpu.vendor) {
        (DeviceForm::Path, _) => known(Some(offered.files.iter().join(",")).filter(|files| !files.is_empty()))?,
        (DeviceForm::Minor, Vendor::Nvidia) => known(gpu.minor.map(|minor| minor.to_string()))?,
        // A number opens /dev/nvidiaN, so another vendor's GPU has one only where that can do no harm.
        (DeviceForm::Minor, _) => {
            let number = offered.rocm_index.map_or(offered.gpu_index, |index| index.0.into());
            node.hardware.gpus.iter().all(|gpu| gpu.vendor != Vendor::Nvidia).then(|| number.to_string())
        }
    };
    let model = [model(gpu, settings)].into_iter().chain(offered.part.as_ref().map(|it| plain(it.profile))).join(" ");
    let descriptions = describe(Some((gpu, model, offered.memory_mib)), settings);
    Ok(Unit { gpu, key: offered.key(), device, share: offered.cores, descriptions })
}

/// Why a GPU's MIG instances cannot be offered.
fn obstacle(gpu: &Gpu, settings: &Settings) -> Option<&'static str> {
    let instances = gpu.mig.as_ref()?;
    if instances.is_empty() {
        Some("it is in MIG mode and has no instance")
    } else if settings.gpudevice_form == DeviceForm::Minor {
        Some(
            "it is in MIG mode, and a device minor cannot name an instance. That takes gpudevice_form = \"path\" and OAR 2.6 or later",
        )
    } else {
        let unknown = instances.iter().any(|instance| instance.devices.is_empty());
        unknown.then_some("the device files of its MIG instances are not known")
    }
}

/// The address in a value of `gpu_pci`.
pub fn address_in(key: &str) -> Option<PciAddress> {
    key.split('/').next()?.parse().ok()
}

fn describe<'a>(gpu: Option<(&Gpu, String, Option<u64>)>, settings: &'a Settings) -> Vec<Description<'a>> {
    let names = &settings.properties;
    named([
        (names.gpu_flag.get(), Some(if gpu.is_some() { "YES" } else { "NO" }.into())),
        (names.gpu_model.get(), gpu.as_ref().map(|(_, model, _)| model.clone())),
        (names.gpu_mem.get(), gpu.as_ref().and_then(|(_, _, memory)| memory.map(|mib| mib.to_string()))),
        (names.gpu_compute_capability.get(), gpu.and_then(|(gpu, ..)| gpu.compute_capability.as_ref().map(plain))),
    ])
}

fn named<const N: usize>(values: [(Option<&str>, Option<String>); N]) -> Vec<Description<'_>> {
    values.into_iter().filter_map(|(name, value)| Some((name?, value))).collect()
}

fn model(gpu: &Gpu, settings: &Settings) -> String {
    let full = plain(&gpu.model);
    let number = full
        .split([' ', '-'])
        .filter(|word| !word.ends_with("GB") && !["HBM", "SXM"].iter().any(|lead| word.starts_with(lead)))
        .rfind(|word| word.contains(|c: char| c.is_ascii_digit()));
    number.filter(|_| settings.model_form == ModelForm::Short).unwrap_or(&full).to_owned()
}

/// OAR's own tools put values into SQL and shell commands unescaped, so a node's text is cut down to what is inert there.
fn plain(text: &Text) -> String {
    let text = text.as_str().replace("(R)", "").replace("(TM)", "");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c)).filter(|word| !word.is_empty());
    let plain: String = words.collect_vec().join(" ").chars().take(100).collect();
    if plain.is_empty() { "unknown".into() } else { plain.trim_end().into() }
}

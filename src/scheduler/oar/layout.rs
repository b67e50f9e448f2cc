//! What a node's hardware is in OAR's terms: the GPUs on offer, and the properties that describe them. Pure.

use itertools::Itertools;

use super::settings::{DeviceForm, ModelForm, Settings, is_reserved};
use crate::{
    hardware::{CoreIndex, CpuSet, Gpu, PciAddress, Text, Vendor},
    scheduler::DesiredNode,
};

/// What one `gpu` id stands for: a whole GPU or a MIG instance.
#[derive(Debug)]
pub struct Unit<'a> {
    pub gpu: &'a Gpu,
    /// The value of `gpu_pci`, by which the id is known again after the devices are renumbered.
    pub key: String,
    pub device: Option<String>,
    pub share: Vec<CoreIndex>,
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
    let (mut units, mut notes) = (Vec::new(), Vec::new());
    for (position, (gpu, share)) in hardware.gpus.iter().zip(&node.shares.of_gpu).enumerate() {
        match &gpu.mig {
            None => units.push(whole(node, position, share, settings)?),
            Some(_) => match instances(gpu, share, settings) {
                Ok(instances) => units.extend(instances),
                Err(cause) => {
                    notes.push(format!("GPU {} is not offered, and its cores serve CPU jobs: {cause}", gpu.pci))
                }
            },
        }
    }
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
    Ok(Layout { units, descriptions, without_gpu: describe(None, settings), notes })
}

fn whole<'a>(
    node: &'a DesiredNode,
    position: usize,
    share: &[CoreIndex],
    settings: &'a Settings,
) -> Result<Unit<'a>, String> {
    let gpus = &node.hardware.gpus;
    let gpu = &gpus[position];
    let known = |device: Option<String>| match settings.properties.gpudevice.get() {
        Some(_) if device.is_none() => {
            Err(format!("the device file of GPU {} is not known. Probe it with its driver loaded", gpu.pci))
        }
        _ => Ok(device),
    };
    let device = match (settings.gpudevice_form, gpu.vendor) {
        (DeviceForm::Path, _) => known(gpu.device.as_ref().map(ToString::to_string))?,
        (DeviceForm::Minor, Vendor::Nvidia) => known(gpu.minor.map(|minor| minor.to_string()))?,
        // A number opens /dev/nvidiaN, so another vendor's GPU has one only where that can do no harm.
        (DeviceForm::Minor, _) => gpus.iter().all(|gpu| gpu.vendor != Vendor::Nvidia).then(|| position.to_string()),
    };
    let descriptions = describe(Some((gpu, model(gpu, settings), gpu.memory_mib)), settings);
    Ok(Unit { gpu, key: gpu.pci.to_string(), device, share: share.to_vec(), descriptions })
}

/// Splits a GPU's share evenly among its MIG instances.
fn instances<'a>(gpu: &'a Gpu, mut share: &[CoreIndex], settings: &'a Settings) -> Result<Vec<Unit<'a>>, &'static str> {
    let instances = gpu.mig.as_deref().unwrap_or_default();
    if instances.is_empty() {
        return Err("it is in MIG mode and has no instance");
    } else if settings.gpudevice_form == DeviceForm::Minor {
        return Err(
            "it is in MIG mode, and a device minor cannot name an instance. That takes gpudevice_form = \"path\" and OAR 2.6 or later",
        );
    } else if instances.iter().any(|instance| instance.devices.is_empty()) {
        return Err("the device files of its MIG instances are not known");
    }
    let units = instances.iter().enumerate().map(|(index, instance)| {
        let (own, rest) = share.split_at(share.len().div_ceil(instances.len() - index));
        share = rest;
        let model = format!("{} {}", model(gpu, settings), plain(&instance.profile));
        Unit {
            gpu,
            key: format!("{}/{}.{}", gpu.pci, instance.gpu_instance, instance.compute_instance),
            device: Some(instance.devices.iter().join(",")),
            share: own.to_vec(),
            descriptions: describe(Some((gpu, model, instance.memory_mib)), settings),
        }
    });
    Ok(units.collect())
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
        .split(' ')
        .rfind(|word| word.contains(|c: char| c.is_ascii_digit()) && !word.ends_with("GB") && !word.starts_with("HBM"));
    number.filter(|_| settings.model_form == ModelForm::Short).unwrap_or(&full).to_owned()
}

/// OAR's own tools put values into SQL and shell commands unescaped, so a node's text is cut down to what is inert there.
fn plain(text: &Text) -> String {
    let text = text.as_str().replace("(R)", "").replace("(TM)", "");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c)).filter(|word| !word.is_empty());
    let plain: String = words.collect_vec().join(" ").chars().take(100).collect();
    if plain.is_empty() { "unknown".into() } else { plain.trim_end().into() }
}

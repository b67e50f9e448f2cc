//! The lines that describe one node, and how they follow from its hardware, the policy and the cluster's settings.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    detector::Detector,
    devices::{self, Device, SiteTypes},
    keys,
    pairs::{Pairs, gpu_count, paths},
    settings::Settings,
    shape::{GRID_KEYS, Grid, Shape},
    site::Site,
    version::Version,
};
use crate::{
    hardware::{ModelKey, counted},
    policy::Policy,
    scheduler::{Change, DesiredNode, Sign, scheme::Schemes},
};

/// A change of only these keys harms no job, and concerns only the controller.
const HARMLESS_KEYS: [&str; 4] = ["Features", "Feature", "Weight", "RealMemory"];
pub const SITES_TYPE: &str = " # the site's GPU type";
pub const CONSTRAIN_DEVICES: &str = "ConstrainDevices=yes in cgroup.conf and TaskPlugin=task/cgroup in slurm.conf";

/// No line here has its `NodeName=`, so that identical nodes are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub node: Pairs,
    pub gres: Vec<Pairs>,
    /// Cores to keep free for each GPU. Old versions have no key for it, but their partitions depend on it.
    pub kept_cores: usize,
    /// Some of its GPU types are the site's words, which stay for as long as they are true.
    #[serde(default)]
    pub has_sites_type: bool,
    /// The reason with which the node starts drained. It is in the line only until the controller knows the node.
    pub drained: Option<String>,
}

/// All that a definition depends on besides the node.
#[derive(Clone, Copy)]
pub struct Dialect<'a> {
    pub version: Version,
    pub settings: &'a Settings,
    /// `None` where lines are printed on a machine that has no slurm.conf.
    pub site: Option<&'a Site>,
}

#[derive(Clone)]
pub struct Draft {
    pub definition: Definition,
    pub notes: Vec<String>,
}

/// Drafts definitions, once for all nodes that are alike.
pub struct Drafter<'a> {
    dialect: Dialect<'a>,
    pub schemes: Schemes,
    drafts: HashMap<Likeness<'a>, Result<Draft, String>>,
    stale: HashMap<(ModelKey, &'a Definition), bool>,
}

/// All that [`Dialect::draft`] looks at in one node.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    model: ModelKey,
    memory_mib: Option<u64>,
    policy: &'a Policy,
    options: Pairs,
    autodetect: Option<&'a str>,
    /// Of a node that is not in our files: the controller's `Gres=`, or else the type of the nodes of its kind.
    loaded: Option<String>,
    usual_type: Option<String>,
    existing: Option<&'a Definition>,
}

impl<'a> Drafter<'a> {
    pub fn new(dialect: Dialect<'a>) -> Self {
        Self { dialect, schemes: Schemes::default(), drafts: HashMap::new(), stale: HashMap::new() }
    }

    /// The definition for a node that Slurm calls `name`. What is still right in `existing` stays. `Err` is a refusal.
    /// `loaded` is the `Gres=` that the controller has for it.
    pub fn draft(
        &mut self,
        node: &'a DesiredNode,
        name: &str,
        existing: Option<&'a Definition>,
        loaded: Option<&str>,
    ) -> Result<Draft, String> {
        if ["DEFAULT", "ALL"].iter().any(|word| name.eq_ignore_ascii_case(word)) {
            return Err("its name is a reserved word in Slurm. Rename the node, or give its agent --node".into());
        }
        let scheme = (existing.is_none() && loaded.is_none()).then(|| self.schemes.for_node(node)).flatten();
        let likeness = Likeness {
            loaded: loaded.filter(|_| existing.is_none()).map(String::from),
            usual_type: scheme.and_then(|scheme| scheme.model.clone()),
            model: ModelKey::of(&node.hardware),
            memory_mib: node.identity.memory_mib,
            policy: &node.policy,
            options: self.dialect.settings.options_of(&node.name),
            autodetect: self.dialect.autodetect(name),
            existing,
        };
        self.drafts.entry(likeness).or_insert_with_key(|likeness| self.dialect.draft(node, likeness)).clone()
    }

    pub fn has_stale_devices(&mut self, node: &DesiredNode, existing: &'a Definition) -> bool {
        let key = (ModelKey::of(&node.hardware), existing);
        *self.stale.entry(key).or_insert_with(|| self.dialect.has_stale_devices(node, existing))
    }
}

impl Definition {
    pub fn gpus(&self) -> usize {
        gpu_count(self.node.get("Gres"))
    }

    /// The device files of each GPU or instance, in order.
    pub fn device_files(&self) -> Vec<Vec<String>> {
        self.gres.iter().flat_map(device_files).collect()
    }

    /// Whether going from `self` to `next` could abort a job, or needs slurmd to start anew.
    pub fn differs_deeply(&self, next: &Self) -> bool {
        self.gres != next.gres || self.node.without(&HARMLESS_KEYS) != next.node.without(&HARMLESS_KEYS)
    }

    pub fn changes(old: Option<&Self>, new: Option<&Self>) -> Vec<Change> {
        let diff = |file: &str, lines: fn(&Self) -> Vec<String>| {
            let [old, new] = [old, new].map(|definition| definition.map(lines).unwrap_or_default());
            let sides = (old != new).then_some([(Sign::Remove, old), (Sign::Add, new)]).into_iter().flatten();
            let signed = sides.flat_map(|(sign, lines)| lines.into_iter().map(move |line| (sign, line)));
            signed.map(|(sign, line)| Change::Line { sign, file: file.into(), line }).collect_vec()
        };
        let mut changes = diff("slurm.conf", |it| vec![format!("{}{}", it.node, it.comment())]);
        changes.extend(diff("gres.conf", |it| it.gres.iter().map(Pairs::to_string).collect()));
        changes
    }

    /// The end of the node's line, which records what no key does.
    pub fn comment(&self) -> String {
        let recorded = self.kept_cores == 0 || self.node.get("RestrictedCoresPerGPU").is_some();
        let cores = if recorded { String::new() } else { format!(" # cores_per_gpu={}", self.kept_cores) };
        format!("{}{cores}", if self.has_sites_type { SITES_TYPE } else { "" })
    }
}

/// The files of each device on a line of gres.conf.
pub fn device_files(line: &Pairs) -> Vec<Vec<String>> {
    let listed = |key| line.get(key).and_then(|list| paths(list).ok());
    let single = || listed("File").or_else(|| listed("Files")).into_iter().flatten().map(|file| vec![file]).collect();
    listed("MultipleFiles").map_or_else(single, |files| vec![files])
}

impl<'a> Dialect<'a> {
    /// Unless this version does not know the value.
    fn autodetect(&self, name: &str) -> Option<&'a str> {
        self.site?.autodetect(name).filter(|value| Detector::named(value, self.version).is_some())
    }

    /// The shape of a node whose line has these keys.
    pub fn shape(&self, node: &DesiredNode, line: &Pairs) -> Result<Shape, String> {
        let cluster =
            self.settings.slurmd_parameters.as_deref().or_else(|| self.site?.settings.get("SlurmdParameters"));
        Shape::of(&node.hardware, &cluster.into_iter().chain(line.get("Parameters")).join(","), self.version)
    }

    fn draft(&self, node: &DesiredNode, likeness: &Likeness) -> Result<Draft, String> {
        let &Likeness { ref options, autodetect, existing, .. } = likeness;
        self.check_options(options)?;
        let mut shape = self.shape(node, options)?;
        let mut notes = std::mem::take(&mut shape.notes);
        let (devices, has_sites_type) = self.devices(node, &shape, likeness, &mut notes)?;
        notes.extend(shape.better_binding(&node.hardware, self.version));

        let mut line = shape.grid.pairs();
        let configured = existing.and_then(|old| old.node.get("RealMemory")?.parse().ok());
        match configured.filter(|&mib| node.memory_fits(mib)).or(node.usable_memory_mib()) {
            Some(0) => return Err("the policy's memory_headroom leaves no memory for jobs. Lower it".into()),
            Some(mib) => line.set("RealMemory", mib),
            None => notes.push("its memory is not known, so Slurm assumes 1 MiB. Run the agent on the node".into()),
        }
        let reserved: BTreeSet<_> = node.shares.reserved.iter().filter_map(|&core| shape.number_of(core)).collect();
        if !reserved.is_empty() && self.version < Version::SPECIALIZED_CORES {
            notes.push(format!("Slurm can reserve cores only from {}", Version::SPECIALIZED_CORES));
        } else if !reserved.is_empty() {
            line.set("CpuSpecList", shape.grid.cpus_of(reserved.iter().copied()));
        }
        if let Some(summary) = devices::summary(&devices) {
            line.set("Gres", summary);
        }
        let kept_cores = self.kept_cores(node, &devices, shape.grid, &reserved, &mut notes);
        if kept_cores > 0 && self.version >= Version::RESTRICTED_CORES {
            line.set("RestrictedCoresPerGPU", kept_cores);
        }
        let line = self.with_options(line, node, options);
        self.check_inherited(&line)?;
        let gres = if autodetect.is_some() { Vec::new() } else { devices::lines(&devices, &shape, self.version) };
        let drained = existing.and_then(|old| old.drained.clone());
        Ok(Draft { definition: Definition { node: line, gres, kept_cores, has_sites_type, drained }, notes })
    }

    /// In Slurm's order, and whether some have a type of the site's.
    fn devices<'n>(
        &self,
        node: &'n DesiredNode,
        shape: &Shape,
        likeness: &Likeness,
        notes: &mut Vec<String>,
    ) -> Result<(Vec<Device<'n>>, bool), String> {
        let &Likeness { autodetect, existing, .. } = likeness;
        let mut devices = devices::of(node, shape, self.settings, self.version);
        for gpu in node.hardware.gpus.iter().filter(|gpu| gpu.mig.as_ref().is_some_and(Vec::is_empty)) {
            notes.push(format!("GPU {} is in MIG mode with no instance, and is not offered. Create some", gpu.pci));
        }
        let has_instances = devices.iter().any(|device| device.gpu.mig.is_some());
        if has_instances && self.version < Version::MIG {
            return Err(format!("Slurm can offer MIG instances only from {}. Turn MIG off", Version::MIG));
        }
        if let Some(library) = autodetect {
            if has_instances && !library.eq_ignore_ascii_case("nvml") {
                return Err(
                    "only AutoDetect=nvml finds MIG instances. Use that, or AutoDetect=off for this node".into()
                );
            }
            // A type that is not part of the detected name would make the node invalid, and only NVML tells us that.
            if devices.iter().any(|device| device.gpu.compute_capability.is_none()) {
                devices.iter_mut().for_each(|device| device.kind = None);
            }
        }
        let types = match (existing, &likeness.loaded, &likeness.usual_type) {
            (Some(existing), ..) => SiteTypes::written(existing),
            (_, Some(gres), _) => SiteTypes::loaded(gres),
            (.., Some(word)) => SiteTypes::of_kind(word, &devices),
            _ => SiteTypes::default(),
        };
        let has_sites_type = types.give(&mut devices, autodetect.is_some())?;
        if !self.site.is_some_and(|site| site.constrains_devices) {
            devices::sort_as_rocm(&mut devices);
        }
        devices::group_by_type(&mut devices);
        if autodetect.is_some() {
            return Ok((devices, has_sites_type));
        }

        if let Some(device) = devices.iter().find(|device| device.files.is_empty()) {
            let pci = device.gpu.pci;
            return Err(format!("a device file of GPU {pci} is not known, and Slurm needs it. Check its driver"));
        }
        if devices.iter().any(|device| device.assumed) {
            keep_known_files(&mut devices, existing.map(Definition::device_files).unwrap_or_default())?;
            notes.push("its device files are assumed from PCI order. An agent on the node reads the real ones".into());
        }
        match (devices::misnumbering(&devices, &node.hardware, self.version), self.site) {
            (Some(cause), None) => notes.push(format!("{cause}, so these lines need {CONSTRAIN_DEVICES}")),
            (Some(cause), Some(site)) if !site.constrains_devices => {
                return Err(format!("{cause}, so jobs would be given the wrong GPU. Set {CONSTRAIN_DEVICES}"));
            }
            _ => {}
        }
        Ok((devices, has_sites_type))
    }

    /// Whether the node's driver has another number of devices than `existing`, or other files in Slurm's order.
    fn has_stale_devices(&self, node: &DesiredNode, existing: &Definition) -> bool {
        let written = existing.device_files();
        let has_types = !existing.gres.iter().map(|line| line.get("Type")).all_equal();
        let shape = existing.has_sites_type.then(|| self.shape(node, &existing.node).ok()).flatten();
        // The order follows the types and the device cgroup, and may have been written under other settings.
        itertools::iproduct!([self.settings, &Settings::default()], [false, true]).all(|(settings, as_rocm)| {
            let mut devices = devices::of(node, shape.as_ref().unwrap_or(&Shape::UNKNOWN), settings, self.version);
            if as_rocm {
                devices::sort_as_rocm(&mut devices);
            }
            if has_types {
                // Where the names are in doubt, ours group the devices as well as any.
                let _ = SiteTypes::written(existing).give(&mut devices, false);
                devices::group_by_type(&mut devices);
            }
            let differ = !written.is_empty() && devices.iter().map(|device| &device.files).ne(&written);
            let unknown = devices.iter().any(|it| it.assumed || (it.files.is_empty() && it.gpu.mig.is_none()));
            !unknown && (differ || devices.len() != existing.gpus())
        })
    }

    /// The cores that the policy keeps for each GPU, or as many as Slurm can find: it invalidates a node for more.
    fn kept_cores(
        &self,
        node: &DesiredNode,
        devices: &[Device],
        grid: Grid,
        reserved: &BTreeSet<usize>,
        notes: &mut Vec<String>,
    ) -> usize {
        let partitions = self.settings.partitions.is_some();
        let wanted = node.policy.cores_per_gpu.map_or(usize::from(partitions), usize::from);
        if devices.is_empty() || wanted == 0 {
            return 0;
        }
        if !partitions && self.version < Version::RESTRICTED_CORES {
            let since = Version::RESTRICTED_CORES;
            notes.push(format!("before Slurm {since}, only partitions keep cores for GPUs. Add [slurm.partitions]"));
            return 0;
        }
        // Slurm gives each device in turn the first free cores of its sockets.
        let fits = |&count: &usize| {
            let mut taken = reserved.clone();
            devices.iter().all(|device| {
                grid.cores_of(&device.sockets).filter(|&core| taken.insert(core)).take(count).count() == count
            })
        };
        let kept = (1..=wanted.min(grid.cores() / devices.len())).rfind(fits).unwrap_or(0);
        if kept < wanted {
            let kept = counted(kept, "core");
            notes.push(format!("its sockets have room to keep {kept} for each GPU, not {wanted}"));
        }
        kept
    }

    /// Adds the policy's properties as features, and the keys of `[[slurm.nodes]]`.
    fn with_options(&self, mut line: Pairs, node: &DesiredNode, options: &Pairs) -> Pairs {
        let properties = node.policy.properties.iter().map(|(name, value)| match value.as_str() {
            "" | "yes" | "true" => name.to_string(),
            _ => format!("{name}_{}", value.word()),
        });
        let listed = options.list("Features").chain(options.list("Feature")).map(str::to_owned);
        let features = properties.chain(listed).unique().join(",");
        if !features.is_empty() {
            line.set(if self.version >= Version::FEATURES { "Features" } else { "Feature" }, features);
        }
        if let Some(other) = options.get("Gres") {
            let all = line.list("Gres").chain([other]).join(",");
            line.set("Gres", all);
        }
        line.with(&options.without(&["Features", "Feature", "Gres"]))
    }

    fn check_options(&self, options: &Pairs) -> Result<(), String> {
        let ours = ["NodeName", "RealMemory", "State", "Reason", "CpuSpecList", "RestrictedCoresPerGPU"];
        let taken = options.only(&[&ours[..], &GRID_KEYS].concat());
        let gpus = (gpu_count(options.get("Gres")) > 0).then_some("Gres=gpu");
        let cause = taken.keys().chain(gpus).next().map(|key| format!("{key} is hwmuster's to set"));
        match cause.or_else(|| keys::bad_keys(options, keys::NODE_KEYS, self.version).next().map(|bad| bad.1)) {
            Some(cause) => Err(format!("in the options of [[slurm.nodes]], {cause}. Remove it there")),
            None => Ok(()),
        }
    }

    /// Our line cannot unset what a `NodeName=DEFAULT` above it says.
    fn check_inherited(&self, line: &Pairs) -> Result<(), String> {
        let Some((site, include)) = self.site.and_then(|site| Some((site, site.slurm.our_include.as_ref()?))) else {
            return Ok(());
        };
        let mut harmful = site.inherited.only(&["SocketsPerBoard", "Boards", "CoreSpecCount", "RestrictedCoresPerGPU"]);
        if harmful.get("Boards") == Some("1") && self.version >= Version::ANY_CPUS_BESIDE_BOARDS {
            harmful = harmful.without(&["Boards"]);
        }
        let gpus = (gpu_count(site.inherited.get("Gres")) > 0).then_some("Gres");
        match harmful.keys().chain(gpus).find(|key| line.get(key).is_none()) {
            Some(key) => {
                Err(format!("it would inherit {key} from a NodeName=DEFAULT. Move {} above that line", include.at))
            }
            None => Ok(()),
        }
    }
}

/// Assumed files never overwrite those that Slurm has.
fn keep_known_files(devices: &mut [Device], known: Vec<Vec<String>>) -> Result<(), String> {
    if known.len() == devices.len() {
        devices.iter_mut().zip(known).for_each(|(device, files)| device.files = files);
    } else if devices.iter().zip(&known).any(|(device, files)| device.files != *files) {
        return Err("its device files are only assumed, and differ from Slurm's. Run the agent on the node".into());
    }
    Ok(())
}

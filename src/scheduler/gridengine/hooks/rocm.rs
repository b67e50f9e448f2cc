//! Names AMD's GPUs to a job as ROCm numbers them when the job starts, whatever has changed since they were published.

use itertools::Itertools;

use super::super::devices::Device;
use crate::{
    hardware::{DevicePath, Vendor},
    probe::{Access, Kfd, KfdNode},
};

/// The nodes that ROCm would count in a job, which starts in the prolog's cgroup. `None` without KFD.
pub fn visible(mut kfd: Kfd, access: impl Fn(&DevicePath) -> Access) -> Option<Kfd> {
    let has_gpus = kfd.count() > 0;
    kfd.nodes.retain(|node| access(&DevicePath::of_gpu(Vendor::Amd, node.render_minor)) == Access::Granted);
    has_gpus.then_some(kfd)
}

/// The entries of `ROCR_VISIBLE_DEVICES` for one of `all`; none if ROCm does not have it. A UUID stays true if the job
/// is confined later, or another GPU drops out.
pub fn names(kfd: &Kfd, device: &Device, all: &[Device]) -> Vec<String> {
    let gpus = || all.iter().filter(|it| it.vendor == Vendor::Amd).map(|it| it.pci);
    // A GPU that was published whole has been granted with all its partitions.
    let is_granted = |node: &KfdNode| {
        node.owner(gpus()) == Some(device.pci) && device.partition().is_none_or(|it| it == node.pci.function)
    };
    let granted = kfd.nodes.iter().enumerate().filter(|(_, node)| is_granted(node));
    granted.map(|(index, node)| kfd.uuid(node).unwrap_or_else(|| index.to_string())).collect_vec()
}

#[cfg(test)]
mod tests {
    use super::{super::super::devices::read_list, *};
    use crate::hardware::Minor;

    /// In KFD's order, with minors from 128.
    fn kfd(nodes: &[(&str, u64)]) -> Kfd {
        let node = |(&(pci, id), n): (&(&str, u64), u16)| KfdNode {
            number: n.into(),
            pci: pci.parse().unwrap(),
            device_id: 0x74a1,
            render_minor: Minor(128 + n),
            unique_id: Some(id).filter(|&id| id != 0),
            compute_units: 38,
        };
        Kfd { nodes: nodes.iter().zip(0..).map(node).collect(), hidden: 0 }
    }

    fn named(kfd: &Kfd, published: &str) -> Vec<String> {
        let all = read_list(published).unwrap();
        all.iter().map(|device| names(kfd, device, &all).join(",")).collect()
    }

    const WHOLE: &str = "amd/03:00.0/0/0_amd/63:00.0/1/1";
    const DIVIDED: &str = "amd/03:00.0/0/0.0_amd/03:00.0/0/0.1_amd/63:00.0/1/1";

    #[test]
    fn a_gpu_is_named_by_its_own_uuid_or_else_by_its_place_in_kfd() {
        assert_eq!(named(&kfd(&[("63:00.0", 255), ("03:00.0", 0)]), WHOLE), ["1", "GPU-00000000000000ff"]);
        assert_eq!(named(&kfd(&[("63:00.0", 7), ("03:00.0", 7)]), WHOLE), ["1", "0"]);
        // Integrated graphics count too, and a GPU that KFD lacks has no name.
        assert_eq!(named(&kfd(&[("c1:00.0", 0), ("63:00.0", 0)]), WHOLE), ["", "1"]);
    }

    #[test]
    fn partitions_are_named_by_their_places_among_those_that_can_be_opened() {
        let kfd = kfd(&[("63:00.0", 0), ("03:00.0", 7), ("03:00.1", 7)]);
        assert_eq!(named(&kfd, DIVIDED), ["1", "2", "0"]);
        assert_eq!(named(&kfd, WHOLE), ["1,2", "0"]);
        let access =
            |file: &DevicePath| if file.to_string().ends_with("128") { Access::Denied } else { Access::Granted };
        assert_eq!(named(&visible(kfd, access).unwrap(), DIVIDED), ["0", "1", ""]);
        assert!(visible(Kfd::default(), access).is_none());
    }
}

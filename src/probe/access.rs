//! Whether this process may use a GPU's device file. Opening the file would start the GPU, which can take seconds.

use std::path::Path;

use rustix::{fs, io::Errno};

use super::sysfs::entries;
use crate::hardware::DevicePath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Granted,
    /// By its mode, or by a device cgroup.
    Denied,
    Missing,
}

impl Access {
    pub fn to(file: &DevicePath) -> Self {
        let rights =
            if file.is_capability() { fs::Access::READ_OK } else { fs::Access::READ_OK | fs::Access::WRITE_OK };
        match fs::access(file.to_string(), rights) {
            Ok(()) => Self::Granted,
            Err(Errno::NOENT) => Self::Missing,
            Err(_) => Self::Denied,
        }
    }
}

/// The files through which NVML can see GPUs and MIG instances from this process.
pub fn granted_nvidia_files() -> Vec<DevicePath> {
    let files = |folder| entries(Path::new(folder)).into_iter().map(move |name| format!("{folder}/{name}"));
    let files = ["/dev", "/dev/nvidia-caps"].into_iter().flat_map(files).filter(|path| path.contains("/nvidia"));
    files.filter_map(|path| path.parse().ok()).filter(|file| Access::to(file) == Access::Granted).collect()
}

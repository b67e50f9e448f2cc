//! What amdgpu's `ras` folder says of a GPU. `xgmi_error` is left alone, since reading it clears it for other tools.

use std::{fs, io::ErrorKind, path::Path};

use serde::{Deserialize, Serialize};

use super::sysfs::entries;
use crate::hardware::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ras {
    /// The blocks, such as `umc`, that have had an uncorrectable error.
    pub uncorrectable: Vec<Text>,
    pub has_pending_pages: bool,
    pub has_failed_pages: bool,
    pub failure: Option<Text>,
}

impl Ras {
    pub fn read(device: &Path) -> Self {
        let (folder, mut ras) = (device.join("ras"), Self::default());
        for name in entries(&folder).iter().filter(|name| name.ends_with("_err_count") || *name == "gpu_vram_bad_pages")
        {
            match fs::read(folder.join(name)) {
                Ok(bytes) => ras.take(name, &String::from_utf8_lossy(&bytes)),
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => ras.failure = Some(format!("{name}: {error}").into()),
            }
        }
        ras
    }

    fn take(&mut self, name: &str, text: &str) {
        let Some(block) = name.strip_suffix("_err_count") else {
            // A line reads `0x0000a1b2 : 0x00001000 : R`.
            let has = |flag| text.lines().any(|line| line.rsplit(':').next().map(str::trim) == Some(flag));
            return (self.has_pending_pages, self.has_failed_pages) = (has("P"), has("F"));
        };
        match text.lines().find_map(|line| line.strip_prefix("ue:")?.trim().parse::<u64>().ok()) {
            Some(0) => {}
            Some(_) => self.uncorrectable.push(block.into()),
            // A driver that is not ready puts a sentence there.
            None => self.failure = Some(format!("{name} reads {}", Text::excerpt(text.trim())).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzz_ras_files, "ue: 1\nce: 0\n0x1 : 0x1000 : P\n", |text| {
        let mut ras = Ras::default();
        ["umc_err_count", "gpu_vram_bad_pages"].into_iter().for_each(|name| ras.take(name, text));
        ras.failure.is_none()
    });
}

//! A folder that one user's processes on this machine share.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};

/// Makes it if need be.
pub fn scratch_folder() -> Result<PathBuf> {
    // The temporary folder may be on a file system that all nodes share.
    let (user, host) = (rustix::process::geteuid().as_raw(), super::host_name());
    let parent = env::var_os("TMPDIR").filter(|path| !path.is_empty()).map_or("/tmp".into(), PathBuf::from);
    let folder = parent.join(format!("hwmuster-{user}-{host}"));
    let made =
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| fs::symlink_metadata(&folder));
    let found = made.with_context(|| format!("cannot make {}", folder.display()))?;
    // Another user's folder could hold anything.
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0,
        "others can write to {}",
        folder.display()
    );
    Ok(folder)
}

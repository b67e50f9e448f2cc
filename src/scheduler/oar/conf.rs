//! What we need from `oar.conf`: where the database and the server are.

use std::{collections::HashMap, fs, io, path::Path};

use anyhow::{Context, Result};

use super::{settings::DeviceForm, state::AdmissionRule};
use crate::scheduler::Mode;

/// It holds passwords, so it has no `Debug`.
#[derive(Clone)]
pub struct OarConf(HashMap<String, String>);

pub struct Login<'a> {
    pub host: &'a str,
    pub port: Option<u16>,
    pub database: &'a str,
    pub user: &'a str,
    pub password: &'a str,
}

/// The script that confines jobs on the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobManager {
    pub wants: DeviceForm,
    pub isolates_gpus: bool,
}

impl OarConf {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| {
            format!("cannot read {}. Run on OAR's server, as a user who may read that file", path.display())
        })?;
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    fn parse(text: &str) -> Self {
        let setting = |line: &str| {
            let (key, value) = line.split_once('=').filter(|(key, _)| !key.contains('#'))?;
            let value = match value.trim().split_at_checked(1) {
                Some((quote @ ("\"" | "'"), rest)) => rest.split(quote).next(),
                _ => value.split('#').next().map(str::trim),
            };
            Some((key.trim().to_owned(), value?.to_owned()))
        };
        Self(text.lines().filter_map(setting).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn port(&self, key: &str) -> Result<Option<u16>> {
        self.get(key).map(str::parse).transpose().with_context(|| format!("{key} in oar.conf is not a port number"))
    }

    /// Audit mode uses OAR's read-only account, where there is one.
    pub fn login(&self, mode: Mode) -> Result<Login<'_>> {
        let read_only =
            mode == Mode::Audit && self.get("DB_BASE_LOGIN_RO").is_some() && self.get("DB_BASE_PASSWD_RO").is_some();
        let suffix = if read_only { "_RO" } else { "" };
        let needed = |key: &str| self.get(key).with_context(|| format!("oar.conf does not set {key}"));
        Ok(Login {
            host: self.get("DB_HOSTNAME").unwrap_or("localhost"),
            port: self.port("DB_PORT")?,
            database: needed("DB_BASE_NAME")?,
            user: needed(&format!("DB_BASE_LOGIN{suffix}"))?,
            password: self.get(&format!("DB_BASE_PASSWD{suffix}")).unwrap_or_default(),
        })
    }

    pub fn server(&self) -> Result<(&str, u16)> {
        Ok((self.get("SERVER_HOSTNAME").unwrap_or("localhost"), self.port("SERVER_PORT")?.unwrap_or(6666)))
    }

    /// The properties that a request to OAR 3 may use as levels. In OAR 2 any property will do.
    pub fn oar3_levels(&self) -> Vec<String> {
        let labels = self.get("HIERARCHY_LABELS").unwrap_or("resource_id,network_address");
        labels.split(',').map(|label| label.trim().to_owned()).collect()
    }

    /// OAR 3's admission rules, where it keeps them in files rather than in its database.
    pub fn oar3_rules(&self) -> Result<Option<Vec<AdmissionRule>>> {
        if self.get("ADMISSION_RULES_IN_FILES") != Some("yes") {
            return Ok(None);
        }
        let folder = self.get("ADMISSION_RULES_PATH").unwrap_or("/etc/oar/admission_rules.d");
        let rule = |file: io::Result<fs::DirEntry>| -> io::Result<Option<AdmissionRule>> {
            let path = file?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // Only a file that is named like 03_drain.py is run.
            let enabled = name.split_once('_').is_some_and(|(rank, _)| rank.parse::<u64>().is_ok());
            let bytes = path.is_file().then(|| fs::read(&path)).transpose()?;
            Ok(bytes.map(|bytes| AdmissionRule { enabled, text: String::from_utf8_lossy(&bytes).into() }))
        };
        let rules = fs::read_dir(folder).and_then(|files| files.map(rule).filter_map(Result::transpose).collect());
        rules.map(Some).with_context(|| format!("cannot read OAR 3's admission rules in {folder}"))
    }

    /// `None` if there is no script that we can read.
    pub fn job_manager(&self) -> Option<JobManager> {
        let script = fs::read(self.get("JOB_RESOURCE_MANAGER_FILE")?).ok()?;
        let script = String::from_utf8_lossy(&script);
        let code = || script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        Some(JobManager {
            // The managers that match paths are the ones that know of MIG's device files.
            wants: if code().any(|line| line.contains("/dev/nvidia-caps")) {
                DeviceForm::Path
            } else {
                DeviceForm::Minor
            },
            isolates_gpus: code()
                .any(|line| line.to_ascii_lowercase().starts_with("my $enable_devices_cg") && line.contains("YES")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONF: &str =
        "DB_PORT=\"5432\"\nDB_BASE_NAME='oar' # x\nDB_BASE_LOGIN=oar\nSERVER_PORT=6666\nHIERARCHY_LABELS=a,b";

    crate::fuzz::target!(fuzz_oar_conf, CONF, |text| {
        let conf = OarConf::parse(text);
        conf.login(Mode::Audit).is_ok() & conf.server().is_ok() & !conf.oar3_levels().is_empty()
    });

    #[test]
    fn reads_the_file_as_people_write_it() {
        let conf = OarConf::parse(
            "#DB_PORT=1\r\n\r\nDB_BASE_NAME=old\r\n DB_BASE_NAME = oar # ours\r\nDB_BASE_LOGIN='oar'\r\n\
             DB_BASE_PASSWD=\"a=b c\" # secret\r\nDB_BASE_LOGIN_RO=\"ro\"\r\nDB_BASE_PASSWD_RO=x\r\nDB_HOSTNAME=\"\"",
        );
        let login = conf.login(Mode::Write).unwrap();
        assert_eq!((login.host, login.port, login.database), ("localhost", None, "oar"));
        assert_eq!((login.user, login.password), ("oar", "a=b c"));
        assert_eq!(conf.login(Mode::Audit).unwrap().user, "ro");
    }
}

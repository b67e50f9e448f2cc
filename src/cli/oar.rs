//! The command line's options for OAR.

use crate::scheduler::oar::{DeviceForm, Level, NextIds, RowForm, Settings};

/// Options of `--format oar` and `--format oar-yaml`.
#[derive(Debug, clap::Args)]
#[group(id = "oar")]
#[command(next_help_heading = "OAR output")]
pub struct FormatOptions {
    /// What one resource stands for [default: core]
    #[arg(long, value_enum, value_name = "FORM")]
    oar_rows: Option<RowForm>,
    /// What gpudevice holds [default: minor]
    #[arg(long, value_enum, value_name = "FORM")]
    oar_gpudevice: Option<DeviceForm>,
    /// Leave out the admission rule that keeps GPU jobs off cores without a GPU
    #[arg(long)]
    no_admission_rule: bool,
    /// The first cpu id of oar-yaml
    #[arg(long, value_name = "ID", default_value_t = 1)]
    cpu0: u32,
    /// The first core id of oar-yaml
    #[arg(long, value_name = "ID", default_value_t = 1)]
    core0: u32,
    /// The first thread id of oar-yaml
    #[arg(long, value_name = "ID", default_value_t = 1)]
    thread0: u32,
    /// The first gpu id of oar-yaml
    #[arg(long, value_name = "ID", default_value_t = 1)]
    gpu0: u32,
}

impl FormatOptions {
    /// Overrides the settings that were given as options.
    pub fn apply(&self, settings: &mut Settings) {
        settings.rows = self.oar_rows.unwrap_or(settings.rows);
        settings.gpudevice_form = self.oar_gpudevice.unwrap_or(settings.gpudevice_form);
        settings.admission_rule &= !self.no_admission_rule;
    }

    pub fn first_ids(&self) -> NextIds {
        NextIds(Level::ALL.into_iter().zip([self.cpu0, self.core0, self.thread0, self.gpu0].map(i64::from)).collect())
    }
}

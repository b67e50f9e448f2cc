//! What a run draws at its start: the site's settings, and the faults that it is prone to.

use std::path::Path;

use anyhow::Result;

use super::model::Definition;
use crate::{
    collector::config::Config,
    scheduler::{Kind, Mode},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    LoseGpu,
    RemoveGpu,
    BreakDriver,
    Xid,
    CutCable,
    Repair,
    Reboot,
    Renumber,
    Swap,
    SwapAll,
    SwapKind,
    Clone,
    Reserve,
    Drain,
    SetDown,
    Resume,
    OrderReboot,
    CancelReboot,
    /// By power saving, and by `State=POWER_DOWN`.
    Suspend,
    PowerDown,
    PowerUp,
    /// The health check begins or ceases to fail.
    Ail,
    RestartSlurmd,
    HangBackup,
    Takeover,
    SchedulerDown,
    SchedulerSlow,
    SchedulerFlaky,
    EditPolicy,
    EditMode,
    EditBadly,
    Apply,
    Accept,
    Retire,
    Hold,
    Release,
    EndBurnIn,
    Correct,
    StopCommand,
    KillCommand,
    KillCollector,
    FillDisk,
    DamageRow,
    Backup,
    Restore,
    LoseStore,
    Recable,
    StallAfterMove,
    /// From the dumps, or back into them.
    HideHost,
    CutDump,
    DamageDump,
}

/// Each with its weight.
const FAULTS: &[(Fault, u32)] = {
    use Fault::*;
    &[
        (LoseGpu, 8),
        (RemoveGpu, 3),
        (BreakDriver, 3),
        (Xid, 3),
        (CutCable, 3),
        (Repair, 24),
        (Reboot, 4),
        (Renumber, 8),
        (Swap, 3),
        (SwapAll, 1),
        (SwapKind, 1),
        (Clone, 2),
        (Reserve, 2),
        (Drain, 4),
        (SetDown, 2),
        (Resume, 9),
        (RestartSlurmd, 5),
        (SchedulerDown, 1),
        (SchedulerSlow, 1),
        (SchedulerFlaky, 1),
        (EditPolicy, 4),
        (EditMode, 2),
        (EditBadly, 1),
        (Apply, 9),
        (Accept, 6),
        (Retire, 1),
        (Hold, 1),
        (Release, 5),
        (EndBurnIn, 12),
        (Correct, 6),
        (StopCommand, 3),
        (KillCommand, 1),
        (KillCollector, 3),
        (FillDisk, 1),
        (DamageRow, 1),
        (Backup, 2),
        (Restore, 1),
        (LoseStore, 1),
    ]
};

const SLURM_FAULTS: &[(Fault, u32)] = {
    use Fault::*;
    &[
        (OrderReboot, 12),
        (CancelReboot, 4),
        (Suspend, 10),
        (PowerDown, 3),
        (PowerUp, 4),
        (Ail, 8),
        (HangBackup, 2),
        (Takeover, 2),
    ]
};

const FABRIC_FAULTS: &[(Fault, u32)] = &[
    (Fault::Recable, 12),
    (Fault::HideHost, 5),
    (Fault::CutDump, 3),
    (Fault::DamageDump, 1),
    (Fault::StallAfterMove, 2),
];

/// The site's choices, and the faults that it is prone to: a run with only some of them goes deeper into those.
pub struct Site {
    pub kind: Kind,
    pub mode: Mode,
    /// It defines its nodes by hand, and never goes beyond fence mode.
    pub keeps_files: bool,
    pub is_broken: bool,
    brake: usize,
    rolling: usize,
    pub reserved: usize,
    pub rack: u8,
    burn_in: bool,
    pub burns_in_each_boot: bool,
    pub checks_repairs: bool,
    pub whole_node: bool,
    pub has_fabric: bool,
    pub faults: Vec<Fault>,
    pub has_backup: bool,
    /// The last boot id or serial number that was given out.
    number: u32,
}

impl Site {
    pub fn new(kind: Kind, has_fabric: bool, random: &mut fastrand::Rng) -> Self {
        let rarity = random.u8(2..6);
        let all = FAULTS.iter().chain(SLURM_FAULTS.iter().filter(|_| kind == Kind::Slurm));
        let all = all.chain(FABRIC_FAULTS.iter().filter(|_| has_fabric));
        let (keeps_files, burns_in_each_boot) = (random.u8(..4) == 0, random.u8(..5) == 0);
        let all = all.filter(|(fault, _)| match fault {
            Fault::Correct => keeps_files,
            Fault::EndBurnIn => burns_in_each_boot,
            _ => true,
        });
        let prone = all.filter(|(fault, _)| matches!(fault, Fault::Repair) || random.u8(..rarity) > 0);
        let faults = prone.flat_map(|&(fault, weight)| std::iter::repeat_n(fault, weight as usize)).collect();
        let (brake, rolling, burn_in) = (random.usize(1..4), random.usize(1..3), random.u8(..6) == 0);
        let (is_broken, reserved, rack, whole_node, has_backup) = Default::default();
        Self {
            kind,
            mode: if keeps_files { Mode::Fence } else { Mode::Write },
            keeps_files,
            is_broken,
            brake,
            rolling,
            reserved,
            rack,
            burn_in,
            burns_in_each_boot,
            checks_repairs: random.u8(..3) == 0,
            whole_node,
            has_fabric,
            faults,
            has_backup,
            number: 100,
        }
    }

    pub fn config(&self) -> Result<Config> {
        let Self { brake, rolling, reserved, rack, burn_in, burns_in_each_boot, whole_node, .. } = self;
        let (kind, mode) = (serde_json::to_string(&self.kind)?, serde_json::to_string(&self.mode)?);
        let check = if self.checks_repairs { "diagnose" } else { "" };
        // A tenth of so few nodes is none, so some sites have the percentage decide.
        let percent = if (brake, rolling) == (&1, &2) { 60 } else { 10 };
        let text = format!(
            "[collector]\nlisten = '127.0.0.1:1'\nadvertise = 'head:1'\nscheduler = {kind}\nmode = {mode}\n\
             [safety]\nhealth_checks = 'fence'\ngrace = '8s'\nstale_after = '20s'\nflap_window = '30s'\n\
             brake_minimum = {brake}\nbrake_percent = {percent}\nrolling_nodes = {rolling}\n\
             [[policy]]\nreserved_cores = {reserved}\nproperties = {{ rack = '{rack}' }}\nburn_in = {burn_in}\n\
             burn_in_each_boot = {burns_in_each_boot}\nfence_whole_node = {whole_node}\nrepair_check = '{check}'\n{}\n{}",
            if self.is_broken { "cores_per_gpus = 2" } else { "" },
            if self.has_fabric { "[fabric]\ncommand = 'ibnetdiscover'\nwrite = true" } else { "" }
        );
        Config::parse(&text, Path::new("/collector.toml"))
    }

    pub fn policy(&self) -> Definition {
        [("reserved".into(), self.reserved.to_string()), ("rack".into(), self.rack.to_string())].into()
    }

    /// The highest comes first.
    pub fn modes(&self) -> &'static [Mode] {
        &[Mode::Write, Mode::Fence, Mode::Audit][usize::from(self.keeps_files)..]
    }

    pub fn mend(&mut self) {
        (self.mode, self.is_broken) = (self.modes()[0], false);
    }

    pub fn fresh_number(&mut self) -> u32 {
        self.number += 10;
        self.number
    }
}

//! Tests on a real slurm.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials("slurm", &["bookworm"], crate::cases![])
}

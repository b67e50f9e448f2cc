//! Tests on a real oar.

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials("oar", &["bookworm"], crate::cases![])
}

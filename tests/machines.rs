//! Real machines' topologies, from the folder in `HWMUSTER_MACHINES`.

fn main() {}

//! A live `--probe`, beside other programs that look at the same machine.

use crate::{
    common::host::Host,
    measure::race,
    table::{Row, Target},
};

const ROUNDS: usize = 301;

pub fn beside_lstopo() -> Vec<Row> {
    let host = Host::local();
    let [ours, theirs] = race(&host, ROUNDS, ["hwmuster --probe", "lstopo-no-graphics --of xml"]);
    let version = host.ok("lstopo-no-graphics --version | cut -d' ' -f2");
    let peer = format!("`lstopo-no-graphics --of xml` {}", version.trim());
    vec![Row::new("Live `--probe`", ours).beside(peer, theirs).target(Target::RatioAtMost(1.0))]
}

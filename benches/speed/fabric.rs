//! `hwmuster topology` on the dumps of a large fabric.

use std::time::Duration;

use crate::{
    common::{dumps::Fabric, host::Host},
    measure::median_cost,
    table::{Figure, Row, Target},
};

const HOSTS: usize = 20_000;
const GROUP: usize = 32;

pub fn dumps() -> Vec<Row> {
    let [(full, peer), (tenth, _)] = [HOSTS, HOSTS / 10].map(|hosts| {
        // Three levels that do not block: a leaf has as many cables up as down, and so has a spine.
        let (host, fabric) = (Host::local(), Fabric::rail_optimised([hosts / GROUP, GROUP, 8], GROUP, GROUP));
        host.write("default", fabric.dump());
        host.write("ports", fabric.port_list());
        let costs = |command: &str| ["default", "ports"].map(|dump| median_cost(&host, &format!("{command} {dump}")));
        (costs("hwmuster topology 2>remarks --format slurm --fabric"), costs("awk '{ seen[$2 $4] }'"))
    });
    let rows = |(form, index): (&str, usize)| {
        let what = |figure| format!("`topology`, {HOSTS} hosts with 8 rails, {form}: {figure}");
        let ((time, memory), (small_time, small_memory)) = (full[index], tenth[index]);
        [
            Row::new(what("time"), time)
                .beside("`awk` indexing the dump", peer[index].0)
                .target(Target::AtMost(Figure::Time(Duration::from_secs(2)))),
            Row::new(what("memory"), memory)
                .beside("a tenth of the hosts", small_memory)
                .target(Target::AtMost(Figure::mib(200))),
            Row::new(what("growth"), time).beside("a tenth of the hosts", small_time),
        ]
    };
    [("the default form", 0), ("`-p`", 1)].into_iter().flat_map(rows).collect()
}

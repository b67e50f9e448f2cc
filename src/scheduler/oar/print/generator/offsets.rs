//! Where the numbers of new hosts start.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use crate::{
    hardware::Text,
    scheduler::{
        Mode, Scope,
        oar::{
            conf::OarConf,
            db,
            settings::{Level, Names},
            state::Row,
        },
    },
};

pub struct Offsets {
    pub host: i64,
    pub ids: BTreeMap<Level, i64>,
}

impl Offsets {
    /// What is not given starts at 1, or with `oar_conf` after the highest number that OAR has.
    pub fn new(host: Option<u32>, ids: [Option<u32>; 4], prefix: &str, oar_conf: Option<&Path>) -> Result<Self> {
        let read = |path| {
            db::connect(&OarConf::read(path)?, Mode::Audit)?.read(
                Scope::Cluster,
                &Default::default(),
                db::Detail::Fences,
            )
        };
        let rows =
            oar_conf.map(read).transpose().context("cannot read OAR for --auto-offset")?.unwrap_or_default().rows;
        let names = Names::default();
        let first = |(level, given): (Level, Option<u32>)| {
            given.map_or_else(|| next_id(&rows, names.of(level)), |id| Ok(id.into())).map(|id| (level, id))
        };
        let hosts = rows.iter().map(|row| row.get(super::HOST).unwrap_or(row.address())).dedup().collect_vec();
        Ok(Self {
            host: host.map_or_else(|| next_host(&hosts, prefix), i64::from),
            ids: Level::ALL.into_iter().zip(ids).map(first).try_collect()?,
        })
    }
}

fn next_id(rows: &[Row], column: &str) -> Result<i64> {
    let number = |id: &str| {
        let cause = || anyhow!("OAR's property {column} holds {}, not ids. Give --{column}0", Text::excerpt(id));
        id.parse::<i32>().map_err(|_| cause())
    };
    rows.iter().filter_map(|row| row.get(column)).map(number).fold_ok(0, i32::max).map(|last| i64::from(last) + 1)
}

/// A new series continues the numbers of the others.
fn next_host(hosts: &[&str], prefix: &str) -> i64 {
    let leading = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
    let own = hosts.iter().filter_map(|host| leading(host.strip_prefix(prefix)?)).max();
    let any = || hosts.iter().filter_map(|host| leading(host.trim_start_matches(|c: char| !c.is_ascii_digit()))).max();
    own.or_else(any).map_or(1, |last| i64::from(last) + 1)
}

#[cfg(test)]
mod tests {
    use super::next_host;

    crate::fuzz::target!(fuzz_oar_host_numbers, "node-\n\nnode-9.r1\n\nr2n07", |text| {
        let [prefix, hosts @ ..] = crate::fuzz::parts::<3>(text);
        next_host(&hosts, prefix) > 1
    });

    #[test]
    fn hosts_are_compared_by_number_within_their_series() {
        let hosts = ["node-9.r1", "node-10.r1", "r2n07", "login"];
        assert_eq!(["node-", "r2n", "gpu"].map(|prefix| next_host(&hosts, prefix)), [11, 8, 11]);
        assert_eq!(next_host(&[], "node-"), 1);
    }
}

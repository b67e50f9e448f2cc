//! Prints a run of identical hosts as OAR's `oar_resources_add` does.

mod offsets;
mod shape;

use std::{fmt::Write, net::Ipv4Addr};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::rows::{self, ADDRESS_LENGTH};
use crate::{
    hardware::{NodeName, Text},
    policy::PropertyName,
    scheduler::{
        DesiredNode,
        oar::{
            edit::{Edits, NextIds, Value, Values},
            settings::{ADDRESS, CPUSET, Level, RowForm, Settings},
        },
    },
};
pub use offsets::Offsets;
pub use shape::{CpuOrder, GpuOrder, Shape};

const ROW_LIMIT: u64 = 1_000_000;
const HOST: &str = "host";
const GPUDEVICE: &str = "gpudevice";
/// The properties that are made, and whether each is text.
const PROPERTIES: [(&str, bool); 6] =
    [(HOST, true), ("cpu", false), ("core", false), ("thread", false), ("gpu", false), (GPUDEVICE, true)];

/// What each of the hosts is like.
pub enum Model {
    Counted(Shape),
    Measured(Box<DesiredNode>),
}

impl Model {
    pub fn has_gpus(&self) -> bool {
        match self {
            Self::Counted(shape) => shape.gpus > 0,
            Self::Measured(node) => !node.hardware.gpus.is_empty(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Add,
    /// Commands that set the properties of rows that exist.
    Repair,
    Yaml,
}

pub struct Generator {
    pub model: Model,
    pub use_threads: bool,
    pub hosts: u32,
    pub host_prefix: String,
    pub host_suffix: String,
    pub gpudevice_prefix: String,
    pub append: String,
    pub create_properties: bool,
    pub output: Output,
}

impl Generator {
    /// One host's rows, without its name and with its ids not yet numbered.
    fn template(&self) -> Result<Vec<Values>> {
        let mut rows = match &self.model {
            Model::Counted(shape) => shape.rows(self.use_threads)?,
            Model::Measured(node) => {
                let form = if self.use_threads { RowForm::Thread } else { RowForm::Core };
                let hosts = rows::fresh(&Settings { rows: form, ..Settings::default() }, std::slice::from_ref(node))?;
                let is_stock =
                    |column: &str| column == CPUSET || PROPERTIES[1..].iter().any(|(name, _)| *name == column);
                let stock = |row: &Values| rows::properties(row).filter(|(name, _)| is_stock(name)).cloned().collect();
                hosts.iter().flat_map(|(_, edits)| &edits.inserts).map(stock).collect()
            }
        };
        for (_, device) in rows.iter_mut().flatten().filter(|(column, _)| column == GPUDEVICE) {
            *device = Value::Text(format!("{}{}", self.gpudevice_prefix, device.text().unwrap_or_default()));
        }
        Ok(rows)
    }

    fn name(&self, number: i64) -> Result<String> {
        let name = format!("{}{number}{}", self.host_prefix, self.host_suffix);
        if name.parse::<Ipv4Addr>().is_err() {
            name.parse::<NodeName>().context("check --host-prefix and --host-suffix")?;
        }
        ensure!(name.len() <= ADDRESS_LENGTH, "{name} is longer than the {ADDRESS_LENGTH} characters that OAR takes");
        Ok(name)
    }

    pub fn print(&self, first: &Offsets) -> Result<String> {
        let template = Edits { inserts: self.template()?, ..Edits::default() };
        let count = u64::from(self.hosts) * template.inserts.len() as u64;
        ensure!(count <= ROW_LIMIT, "that makes {count} resources; the limit is {ROW_LIMIT}");

        let mut text = String::from(if self.output == Output::Yaml { "---\n" } else { "" });
        for (name, is_text) in PROPERTIES.into_iter().filter(|_| self.create_properties && self.output != Output::Yaml)
        {
            if name == HOST || template.values().any(|(column, _)| column == name) {
                let flag = if is_text { "-c " } else { "" };
                writeln!(text, "oarproperty -l | grep -q -e \"^{name}$\" || oarproperty {flag}-a {name}")?;
            }
        }
        let (extra, raw) = self.appendix()?;
        let mut next = NextIds(first.ids.clone());
        for number in first.host..first.host + i64::from(self.hosts) {
            let (name, mut edits) = (self.name(number)?, template.clone());
            edits.number(&mut next);
            for row in &edits.inserts {
                if self.output == Output::Yaml {
                    let names = [ADDRESS, HOST].map(|column| (column.to_owned(), name.as_str().into()));
                    writeln!(text, "{}{raw}", rows::yaml(&[&names, &row[..], &extra].concat()))?;
                } else {
                    writeln!(text, "{} {raw}", self.command(&name, row)?)?;
                }
            }
        }
        let too_high = Level::ALL.into_iter().find(|level| next.0[level] - 1 > i32::MAX.into());
        if let Some(level) = too_high {
            bail!("the {} ids would pass {}, the most that OAR holds", super::variable(level), i32::MAX);
        }
        Ok(text)
    }

    fn command(&self, name: &str, row: &Values) -> Result<String> {
        let is_key = |(column, _): &&(String, Value)| self.output == Output::Repair && column == CPUSET;
        let target = match row.iter().find(is_key).and_then(|(_, cpuset)| cpuset.text()) {
            Some(cpuset) => format!("--sql \"{ADDRESS} = '{name}' and {CPUSET} = '{cpuset}'\""),
            None => format!("-a -h '{name}'"),
        };
        let options = row.iter().filter(|pair| !is_key(pair)).map(|(column, value)| rows::option(column, value));
        Ok(format!("oarnodesetting {target} -p {HOST}='{name}' {}", options.collect::<Result<Vec<_>>>()?.join(" ")))
    }

    /// What `--append` adds to each row: properties, or text as it is. Options would make no sense as text in YAML.
    fn appendix(&self) -> Result<(Values, &str)> {
        if self.output != Output::Yaml || !self.append.trim_start().starts_with('-') {
            return Ok((Values::new(), &self.append));
        }
        let advice =
            || format!("with --yaml, --append takes \"-p NAME=VALUE ...\", not {}", Text::excerpt(&self.append));
        let mut words = shlex::split(&self.append).with_context(advice)?.into_iter();
        let mut extra = Values::new();
        while let Some(word) = words.next() {
            let pair = match word.as_str() {
                "-p" | "--property" => words.next(),
                _ => word.strip_prefix("--property=").map(String::from),
            };
            let (name, value) = pair.as_ref().and_then(|pair| pair.split_once('=')).with_context(advice)?;
            extra.push((name.parse::<PropertyName>()?.to_string(), Text::from(value).as_str().into()));
        }
        let taken = PROPERTIES.map(|(name, _)| name).into_iter().chain([ADDRESS, CPUSET]);
        if let Some(name) = taken.chain(extra.iter().map(|(name, _)| name.as_str())).duplicates().next() {
            bail!("--append sets {name}, which is set already");
        }
        Ok((extra, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(
        fuzz_oar_generator_options,
        "0,2 1,3\n\n/dev/nvidia1,0\n\nnode-\n\n-p a='b c' --property=d=1",
        |text| {
            let [cpus, gpus, prefix, append] = crate::fuzz::parts(text);
            let (cpu_order, gpu_order) = (cpus.parse().ok(), gpus.parse().ok());
            let shape = Shape {
                cpus: 2,
                cores_per_cpu: 1,
                threads_per_core: 2,
                gpus: 2,
                cpusets: None,
                gpudevices: None,
                cpu_order,
                gpu_order,
            };
            let generator = Generator {
                model: Model::Counted(shape),
                use_threads: false,
                hosts: 1,
                host_prefix: prefix.into(),
                host_suffix: String::new(),
                gpudevice_prefix: String::new(),
                append: append.into(),
                create_properties: false,
                output: Output::Yaml,
            };
            generator.print(&Offsets::new(None, [None; 4], prefix, None).unwrap()).is_ok()
        }
    );
}

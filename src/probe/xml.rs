//! Reads a topology file and says what is wrong with it, since hwloc only ever says "invalid argument".

use std::{fmt::Write, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use roxmltree::{Document, Error, Node, ParsingOptions};

use crate::hardware::{PciAddress, Text};

const SIZE_LIMIT_MIB: u64 = 32;
pub const REMEDY: &str = "Save it again with `lstopo-no-graphics --disallowed --of xml`";

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((SIZE_LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT_MIB << 20, "it is larger than the limit of {SIZE_LIMIT_MIB} MiB");
    String::from_utf8(bytes).ok().with_context(|| format!("it is not UTF-8 text, so not hwloc XML. {REMEDY}"))
}

/// A document in the one spelling that hwloc's built-in parser knows: no CRLF, comments or single quotes.
#[derive(Default)]
pub struct Plain {
    pub text: String,
    /// hwloc drops the devices of a PCI domain wider than 16 bits, so `text` has positions in this list instead.
    pub domains: Vec<u32>,
    format: Option<f32>,
}

pub fn plain(text: &str) -> Result<Plain> {
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "it is empty. {REMEDY}");
    ensure!(text.starts_with('<'), "it is not hwloc XML: it starts with {}. {REMEDY}", Text::excerpt(text));
    let document = match Document::parse_with_options(text, ParsingOptions { allow_dtd: true, ..Default::default() }) {
        Ok(document) => document,
        Err(error) if is_cut_short(text, &error) => bail!("it is truncated: it ends before </topology>. {REMEDY}"),
        Err(error) => bail!("it is not well-formed XML: {}. {REMEDY}", Text::from(error.to_string())),
    };
    let root = document.root_element();
    let name = root.tag_name().name();
    ensure!(name == "topology", "it is XML, but not hwloc's: its root element is {}. {REMEDY}", Text::excerpt(name));
    // hwloc would skip the device, or take it for one at address 0.
    for address in root.descendants().filter_map(|node| node.attribute("pci_busid")) {
        address.parse::<PciAddress>().map_err(|cause| anyhow!("{cause}. {REMEDY}"))?;
    }
    let mut plain = Plain { format: root.attribute("version").and_then(|it| it.parse().ok()), ..Plain::default() };
    plain.write_element(root)?;
    Ok(plain)
}

fn is_cut_short(text: &str, error: &Error) -> bool {
    matches!(error, Error::UnexpectedEndOfStream | Error::NoRootNode)
        || (text.contains("<topology") && !text.contains("</topology>"))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Plain {
    /// Why hwloc has refused it. Only trying tells whether the installed release reads format 3.
    pub fn refusal(&self) -> String {
        match self.format {
            Some(format) if format >= 3.0 => format!(
                "it is in hwloc's XML format {format:.1}, which is too new for the installed hwloc. Install a newer \
                 one, or convert the file with hwloc 3: `lstopo-no-graphics -i FILE --of xml --export-xml-flags v2`"
            ),
            _ => format!("hwloc finds no valid topology in it. {REMEDY}"),
        }
    }

    fn write_element(&mut self, element: Node) -> std::fmt::Result {
        let name = element.tag_name().name();
        write!(self.text, "<{name}")?;
        // hwloc interprets an object's other attributes by the type that it has seen so far.
        for attribute in element.attributes().sorted_by_key(|attribute| attribute.name() != "type") {
            let (key, value) = (attribute.name(), attribute.value());
            let address = if matches!(key, "pci_busid" | "bridge_pci") { self.with_short_domain(value) } else { None };
            write!(self.text, " {key}=\"{}\"", escaped(address.as_deref().unwrap_or(value)))?;
        }
        if !element.has_children() {
            return writeln!(self.text, "/>");
        }
        self.text.push('>');
        for child in element.children() {
            if child.is_element() {
                self.write_element(child)?;
            } else if let Some(text) = child.text().filter(|text| child.is_text() && !text.trim().is_empty()) {
                self.text.push_str(&escaped(text));
            }
        }
        writeln!(self.text, "</{name}>")
    }

    fn with_short_domain(&mut self, address: &str) -> Option<String> {
        let (domain, rest) = address.split_once(':')?;
        let domain = u32::from_str_radix(domain.trim(), 16).ok()?;
        if !self.domains.contains(&domain) {
            self.domains.push(domain);
        }
        Some(format!("{:04x}:{rest}", self.domains.iter().position(|&known| known == domain)?))
    }
}

//! Reads a topology file and says what is wrong with it, since hwloc only ever says "invalid argument".

use std::{fmt::Write, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use roxmltree::{Document, Error, Node, ParsingOptions};

use crate::hardware::Text;

const SIZE_LIMIT_MIB: u64 = 32;
pub const REMEDY: &str = "Save it again with `lstopo-no-graphics --disallowed --of xml`";

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((SIZE_LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT_MIB << 20, "it is larger than the limit of {SIZE_LIMIT_MIB} MiB");
    String::from_utf8(bytes).ok().with_context(|| format!("it is not UTF-8 text, so not hwloc XML. {REMEDY}"))
}

/// The document in the one spelling that hwloc's built-in parser knows: no CRLF, comments or single quotes.
pub fn plain(text: &str) -> Result<String> {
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
    if let Some(version) = root.attribute("version") {
        ensure!(
            matches!(version.split('.').next(), Some("1" | "2")),
            "it is in hwloc's XML format {}, and hwloc 2 reads only formats 1 and 2. Convert it with the newer hwloc \
             that wrote it: `lstopo-no-graphics -i FILE --of xml --export-xml-flags v2`",
            Text::from(version)
        );
    }
    let mut plain = String::with_capacity(text.len());
    write_element(root, &mut plain)?;
    Ok(plain)
}

fn is_cut_short(text: &str, error: &Error) -> bool {
    matches!(error, Error::UnexpectedEndOfStream | Error::NoRootNode)
        || (text.contains("<topology") && !text.contains("</topology>"))
}

fn write_element(element: Node, to: &mut String) -> std::fmt::Result {
    let escaped =
        |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let name = element.tag_name().name();
    write!(to, "<{name}")?;
    // hwloc interprets an object's other attributes by the type that it has seen so far.
    let (kind, others): (Vec<_>, Vec<_>) = element.attributes().partition(|attribute| attribute.name() == "type");
    for attribute in kind.iter().chain(&others) {
        write!(to, " {}=\"{}\"", attribute.name(), escaped(attribute.value()))?;
    }
    if !element.has_children() {
        return writeln!(to, "/>");
    }
    to.push('>');
    for child in element.children() {
        if child.is_element() {
            write_element(child, to)?;
        } else if let Some(text) = child.text().filter(|text| child.is_text() && !text.trim().is_empty()) {
            to.push_str(&escaped(text));
        }
    }
    writeln!(to, "</{name}>")
}

//! One line of `ibnetdiscover`'s output, in its default form or that of `-p`.

use crate::hardware::Guid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Switch,
    Adapter,
    Router,
}

/// A switch by its own GUID, or an adapter by its port's.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub kind: Kind,
    pub guid: Guid,
    pub port: u8,
}

pub enum Line<'a> {
    /// The cables that follow are this device's.
    Device(Kind, Guid),
    /// A cable as one of its ends sees it. `rate` reads `4xNDR`, in two parts.
    Cable { near: End, far: End, far_description: &'a str, rate: [&'a str; 2] },
}

impl<'a> Line<'a> {
    /// `None` for whatever else is in a dump: progress, warnings, comments and ports without a cable.
    pub fn parse(text: &'a str, device: Option<(Kind, Guid)>) -> Option<Self> {
        if text.starts_with('[') {
            return cable_of_device(text, device?);
        }
        let (word, rest) = text.split_once([' ', '\t'])?;
        match word {
            "Switch" | "Ca" | "Rt" => quoted_device(rest.split_once('"')?.1).map(|(it, _)| Self::Device(it.0, it.1)),
            "SW" | "CA" | "RT" => cable_of_list(text),
            _ => None,
        }
    }
}

/// `[3] "H-e09d7303007a4bd8"[1](e09d7303007a4bd9) # "gpu01 mlx5_5" lid 647 4xNDR`
fn cable_of_device(text: &str, device: (Kind, Guid)) -> Option<Line<'_>> {
    let (near, rest) = text.split_once('"')?;
    let (other, rest) = quoted_device(rest)?;
    let (far, comment) = rest.split_once('#')?;
    let (far_description, rest) = comment.split_once('"')?.1.rsplit_once('"')?;
    let rate = rest.split_ascii_whitespace().nth(2)?;
    let rate = rate.split_at(rate.find('x').map_or(0, |place| place + 1));
    Some(Line::Cable { near: end(device, near)?, far: end(other, far)?, far_description, rate: rate.into() })
}

/// `S-2c5eab0300b87b40"`, and what follows it.
fn quoted_device(text: &str) -> Option<((Kind, Guid), &str)> {
    let (name, rest) = text.split_once('"')?;
    let (letter, guid) = name.split_once('-')?;
    Some(((kind(letter)?, guid.parse().ok()?), rest))
}

/// `[1]`, then perhaps a chassis' `[ext 5]` and the port's own `(e09d7303007a4bd9)`.
fn end((kind, device): (Kind, Guid), text: &str) -> Option<End> {
    let (port, rest) = text.strip_prefix('[')?.split_once(']')?;
    let guid = rest.split_once('(').map_or(Some(device), |(_, rest)| rest.split_once(')')?.0.parse().ok())?;
    Some(End { kind, guid, port: port.parse().ok()? })
}

/// `SW 17 10 0x7cfe9003009ce5b0 4x EDR - CA 134 1 0x7cfe9003003b4bde ( 'leaf1' - 'gpu01 HCA-1' )`
fn cable_of_list(text: &str) -> Option<Line<'_>> {
    let (ends, descriptions) = text.split_once('\'')?;
    let far_description = descriptions.split_once("' - '")?.1.rsplit_once('\'')?.0;
    let (near, far) = ends.split_once(" - ")?;
    let [mut near, mut far] = [near, far].map(str::split_ascii_whitespace);
    let end = |words: &mut std::str::SplitAsciiWhitespace| {
        let (kind, port) = (kind(words.next()?)?, words.nth(1)?.parse().ok()?);
        Some(End { kind, port, guid: words.next()?.parse().ok()? })
    };
    let (ends, rate) = ([end(&mut near)?, end(&mut far)?], [(); 2].map(|()| near.next().unwrap_or_default()));
    Some(Line::Cable { near: ends[0], far: ends[1], far_description, rate })
}

fn kind(word: &str) -> Option<Kind> {
    match word {
        "S" | "SW" => Some(Kind::Switch),
        "H" | "CA" => Some(Kind::Adapter),
        "R" | "RT" => Some(Kind::Router),
        _ => None,
    }
}

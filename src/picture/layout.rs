//! Places boxes in rows, and cuts text to the room that it has.

use itertools::Itertools;

pub const GAP: usize = 8;

pub trait Block {
    fn height(&self) -> usize;
}

/// Relative to the box that holds it.
pub struct Placed<T> {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    /// That of the tallest in its row.
    pub height: usize,
    pub it: T,
}

/// Fills a box from the top down.
pub struct Flow {
    left: usize,
    pub width: usize,
    /// Where the next row begins.
    pub y: usize,
}

impl Flow {
    pub fn inside(width: usize, padding: usize, top: usize) -> Self {
        Self { left: padding, width: width - 2 * padding, y: top }
    }

    /// The most columns of at least this width, but no more than fill the rows evenly.
    pub fn columns(&self, count: usize, narrowest: usize, gap: usize) -> usize {
        let most = ((self.width + gap) / (narrowest + gap)).max(1);
        count.div_ceil(count.div_ceil(most).max(1)).max(1)
    }

    /// `make` is told the width of a column.
    pub fn grid<S, T: Block>(
        &mut self,
        sources: impl IntoIterator<Item = S>,
        columns: usize,
        gap: usize,
        build: impl Fn(S, usize) -> T,
    ) -> Vec<Placed<T>> {
        let width = (self.width + gap) / columns - gap;
        let mut placed = Vec::new();
        for row in &sources.into_iter().map(|source| build(source, width)).chunks(columns) {
            let row = row.collect_vec();
            let height = row.iter().map(Block::height).max().unwrap_or(0);
            let position =
                |(column, it)| Placed { x: self.left + column * (width + gap), y: self.y, width, height, it };
            placed.extend(row.into_iter().enumerate().map(position));
            self.y += height + gap;
        }
        placed
    }
}

/// Text as XML can hold it: a node's text has no control characters, but may have these two.
pub fn legal(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// We cannot measure the reader's font, so this reckons with a wide one, and the boxes clip what still overflows.
pub fn fit(text: &str, width: usize, font_size: usize) -> String {
    let hundredths = |letter: char| match letter {
        ' ' | ',' | '.' | ':' | '/' | '(' | ')' | '-' | 'i' | 'l' | 'I' | 't' | 'r' | 'f' => 37,
        'a'..='z' | '0'..='9' => 63,
        'A'..='Z' => 72,
        _ => 100,
    };
    let mut used = 0;
    let shown = text.chars().take_while(|&letter| {
        used += hundredths(letter) * font_size;
        used <= width * 100
    });
    let mut shown: String = shown.collect();
    if shown.len() < text.len() {
        shown.pop();
        shown.push('…');
    }
    legal(&shown)
}

//! A text file as editable lines. Lines that are not edited keep their exact bytes.

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::{DiffOp, DiffTag};

use crate::diff::diff_lines;

/// The lines of a file, indexed from 0, with its encoding, byte-order mark and line endings.
#[derive(Debug, Clone, PartialEq)]
pub struct LineDocument {
    encoding: &'static Encoding,
    bom: Vec<u8>,
    lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq)]
struct Line {
    text: String,
    /// The serialized form. `text` has U+FFFD for bytes that are invalid in the encoding.
    bytes: Vec<u8>,
    ending: &'static str,
}

impl Default for LineDocument {
    fn default() -> Self {
        Self { encoding: UTF_8, bom: Vec::new(), lines: Vec::new() }
    }
}

impl LineDocument {
    /// Decodes `bytes` as UTF-8, or in the encoding of their byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (bom, mut rest) = bytes.split_at(bom_length);
        let endings = ["\r\n", "\n"].map(|ending| (ending, encode_text(encoding, ending)));
        let newline = &endings[1].1;
        let unit = newline.len();
        if rest.len() % unit != 0 || (unit == 1 && rest.contains(&0)) {
            bail!("the encoding is neither UTF-8 nor UTF-16 with a byte-order mark");
        }
        let mut lines = Vec::new();
        while !rest.is_empty() {
            let end = rest.chunks(unit).position(|chunk| chunk == newline).map(|index| (index + 1) * unit);
            let (line, after) = rest.split_at(end.unwrap_or(rest.len()));
            let (ending, bytes) = endings
                .iter()
                .find_map(|(ending, encoded)| Some((*ending, line.strip_suffix(encoded.as_slice())?)))
                .unwrap_or(("", line));
            let text = encoding.decode_without_bom_handling(bytes).0.into_owned();
            lines.push(Line { text, bytes: bytes.to_vec(), ending });
            rest = after;
        }
        Ok(Self { encoding, bom: bom.to_vec(), lines })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.bom.clone();
        for line in &self.lines {
            bytes.extend(&line.bytes);
            bytes.extend(encode_text(self.encoding, line.ending));
        }
        bytes
    }

    /// The whole text, with its line endings and without a byte-order mark.
    pub fn text(&self) -> String {
        self.lines.iter().flat_map(|line| [line.text.as_str(), line.ending]).collect()
    }

    /// The lines, without their endings.
    pub fn lines(&self) -> Vec<&str> {
        self.lines.iter().map(|line| line.text.as_str()).collect()
    }

    /// Whether the file has non-ASCII lines and none of them is valid UTF-8, as in Big5 or Latin-1.
    pub fn has_legacy_encoding(&self) -> bool {
        let mut lines = self.lines.iter().filter(|line| !line.bytes.is_ascii()).peekable();
        self.bom.is_empty() && lines.peek().is_some() && lines.all(|line| line.bytes != line.text.as_bytes())
    }

    /// Inserts the lines of `text` before `line_index`, or at the end, with the line ending of the adjacent
    /// line.
    pub fn insert(&mut self, line_index: usize, text: &str) {
        for (line_index, text) in (line_index.min(self.lines.len())..).zip(text.split('\n')) {
            self.insert_line(line_index, text.to_owned(), encode_text(self.encoding, text));
        }
    }

    /// Replaces the text of the line at `line_index`, if it exists.
    pub fn replace(&mut self, line_index: usize, text: &str) {
        if let Some(line) = self.lines.get_mut(line_index) {
            *line =
                Line { text: text.to_owned(), bytes: encode_text(self.encoding, text), ending: line.ending };
        }
    }

    /// Replaces the lines that differ from those of `text`. Fails if such a line has undecodable bytes.
    pub fn replace_changed_lines(&mut self, text: &str) -> Result<()> {
        let new_lines: Vec<_> = text.lines().collect();
        let changes = diff_lines(&self.lines(), &new_lines);
        let changes = changes.iter().rev().map(DiffOp::as_tag_tuple);
        for (_, old, new) in changes.filter(|(tag, ..)| *tag != DiffTag::Equal) {
            if self.lines[old.clone()].iter().any(|line| line.bytes != encode_text(self.encoding, &line.text))
            {
                bail!("line {} is not UTF-8 text; save it again as UTF-8", old.start + 1);
            }
            new_lines[new].iter().rev().for_each(|line| self.insert(old.end, line));
            self.lines.drain(old);
        }
        Ok(())
    }

    /// Replaces the whole text, including its line endings. The encoding and the byte-order mark are preserved. Fails
    /// if a line has undecodable bytes.
    pub fn replace_text(&mut self, text: &str) -> Result<()> {
        if let Some(index) =
            self.lines.iter().position(|line| line.bytes != encode_text(self.encoding, &line.text))
        {
            bail!("line {} is not UTF-8 text; save it again as UTF-8", index + 1);
        }
        *self = Self::parse(&[self.bom.clone(), encode_text(self.encoding, text)].concat())?;
        Ok(())
    }

    /// Removes the line at `line_index`, if it exists.
    pub fn remove(&mut self, line_index: usize) {
        if line_index < self.lines.len() {
            self.lines.remove(line_index);
        }
    }

    /// Inserts line `other_index` of `other` before `line_index`, byte for byte if the encodings are equal.
    pub fn copy_line_from(&mut self, line_index: usize, other: &Self, other_index: usize) {
        let Line { text, bytes, .. } = other.lines[other_index].clone();
        let bytes = if self.encoding == other.encoding { bytes } else { encode_text(self.encoding, &text) };
        self.insert_line(line_index, text, bytes);
    }

    fn insert_line(&mut self, line_index: usize, text: String, bytes: Vec<u8>) {
        let (earlier, later) = self.lines.split_at_mut(line_index);
        let mut adjacent_lines = earlier.iter().rev().chain(&*later);
        let ending = adjacent_lines.find(|line| !line.ending.is_empty()).map_or("\n", |line| line.ending);
        if let Some(previous) = earlier.last_mut().filter(|line| line.ending.is_empty()) {
            previous.ending = ending;
        }
        self.lines.insert(line_index, Line { text, bytes, ending });
    }
}

/// `encoding_rs` decodes UTF-16 but doesn't encode it.
fn encode_text(encoding: &'static Encoding, text: &str) -> Vec<u8> {
    if encoding == UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if encoding == UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert_and_serialize(bytes: &[u8], line_index: usize) -> Vec<u8> {
        let mut document = LineDocument::parse(bytes).unwrap();
        assert_eq!(document.to_bytes(), bytes);
        document.insert(line_index, "新");
        document.to_bytes()
    }

    #[test]
    fn inserted_line_copies_adjacent_line_ending() {
        assert_eq!(insert_and_serialize(b"", 0), "新\n".as_bytes());
        assert_eq!(insert_and_serialize(b"a\r\nb\n", 0), "新\r\na\r\nb\n".as_bytes());
        assert_eq!(insert_and_serialize(b"a\r\nb\n", 2), "a\r\nb\n新\n".as_bytes());
        assert_eq!(insert_and_serialize(b"a\r\nb", 9), "a\r\nb\r\n新\r\n".as_bytes());
    }

    #[test]
    fn bom_stays_at_file_start() {
        assert_eq!(insert_and_serialize("\u{feff}a\n".as_bytes(), 0), "\u{feff}新\na\n".as_bytes());
    }

    #[test]
    fn insert_preserves_invalid_bytes() {
        assert_eq!(insert_and_serialize(b"caf\xe9\n", 1), [b"caf\xe9\n", "新\n".as_bytes()].concat());
    }

    #[test]
    fn utf16_splits_at_line_feeds_only() {
        // Both U+4E0A and U+0A15 hold the byte 0x0A.
        for encoding in [UTF_16LE, UTF_16BE] {
            let before = encode_text(encoding, "\u{feff}上\u{a15}一\r\nb");
            assert_eq!(
                insert_and_serialize(&before, 1),
                encode_text(encoding, "\u{feff}上\u{a15}一\r\n新\r\nb")
            );
        }
    }

    #[test]
    fn parse_rejects_unsupported_encodings() {
        assert!(LineDocument::parse(&encode_text(UTF_16LE, "no mark\n")).is_err());
        assert!(LineDocument::parse(b"\xff\xfea\0b").is_err());
    }
}

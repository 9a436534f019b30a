//! Writes to the terminal. Text from spans and evidence is escaped, so that it cannot act as control
//! sequences.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

/// Writes to standard output, where a closed pipe is an error and not a panic.
pub(super) fn out(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref()).and_then(|()| stdout.flush())
}

/// Writes one line to standard output.
pub(super) fn say(line: impl Display) -> io::Result<()> {
    out(format!("{}\n", printable(&line.to_string())))
}

/// Writes one line to standard error.
pub(super) fn warn(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// One line of JSON, with its newline.
pub(super) fn json_line(value: &impl serde::Serialize) -> String {
    let mut line = serde_json::to_string(value).unwrap_or_default();
    if let Cow::Owned(escaped) = printable(&line) {
        line = escaped;
    }
    line + "\n"
}

/// Spells out control characters, and those that hide or reorder text, as JSON would.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let invisible = matches!(
            character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
                | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
        );
        if !invisible && character.width().is_some() && !character.is_control() {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(escaped, "\\u{unit:04x}");
        }
    }
    escaped.into()
}

/// Rows in aligned columns. A column in which every cell is empty is left out.
pub(super) fn table<const N: usize>(indent: &str, heads: [&str; N], rows: &[[Cow<str>; N]]) -> String {
    let width = |cell: &str| if cell.is_ascii() { cell.len() } else { cell.width() };
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| match rows.iter().map(|row| width(&row[column])).max() {
            None | Some(0) => 0,
            // One long name must not push the others' cells off the screen.
            Some(widest) => widest.clamp(heads[column].len(), 48),
        });
    let mut text = String::new();
    for row in std::iter::once(&heads.map(Cow::from)).chain(&rows) {
        text.push_str(indent);
        for (cell, &column) in row.iter().zip(&widths).filter(|(_, column)| **column > 0) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', column.saturating_sub(width(cell)) + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// A count with its noun, whose plural takes an s.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

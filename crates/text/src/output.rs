//! Results as text for people or JSON for programs.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::units::format_bytes_with_decimal;

#[derive(Clone, Copy, Debug)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print(self, json: &impl Serialize, text: impl Display) -> Result<()> {
        let rendered = match self {
            Self::Text => text.to_string(),
            Self::Json => serde_json::to_string_pretty(json)?,
        };
        match rendered.trim_end() {
            // A script would take an empty line for an item.
            "" => Ok(()),
            lines => Ok(writeln!(io::stdout(), "{lines}")?),
        }
    }
}

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Columns that line up.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
    right_aligned: [bool; N],
}

impl<const N: usize> Table<N> {
    /// A heading that starts with `>` marks a column of numbers, which is aligned to the right.
    pub fn new(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let heading_row = headings.map(|heading| heading.trim_start_matches('>').to_owned());
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
        Self {
            rows: [heading_row].into_iter().chain(rows).collect(),
            right_aligned: headings.map(|heading| heading.starts_with('>')),
        }
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; N] =
            std::array::from_fn(|column| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
        for row in &self.rows {
            let cells: [String; N] = std::array::from_fn(|column| {
                let (cell, padding) = (&row[column], " ".repeat(widths[column] - row[column].width()));
                if self.right_aligned[column] { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Escapes control characters. Clients choose group and client ids, which could hold a terminal's escape sequences.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// "1,2,3".
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    joined(items, ",")
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// "1 record", "2 records".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "512 B", "2.0 GiB". The protocol's sizes are signed, and a negative one is printed as it is.
pub fn size(bytes: i64) -> String {
    u64::try_from(bytes).map_or_else(|_| format!("{bytes} B"), format_bytes_with_decimal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_and_control_characters() {
        let rows = [["注文", "5", "x"], ["a\n\x1b", "1200", ""]].map(|row| row.map(String::from));
        let lines = ["GROUP       LAG  NOTE", "注文          5  x", r"a\n\u{1b}  1200", ""];
        assert_eq!(Table::new(["GROUP", ">LAG", "NOTE"], rows).to_string(), lines.join("\n"));
    }

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!([0, 1023, 1536, 5 << 30].map(size), ["0 B", "1023 B", "1.5 KiB", "5.0 GiB"]);
    }
}

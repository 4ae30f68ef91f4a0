//! Prometheus's text format, version 0.0.4.
//!
//! The prometheus-client crate writes only OpenMetrics, which `promtool check metrics` rejects, and does not escape
//! labels.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels<'a> = [(&'a str, &'a dyn Display)];

#[derive(Default)]
pub struct Page(pub String);

/// One metric, whose series must stand together.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
}

impl Page {
    pub fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "counter", help)
    }

    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn histogram<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "histogram", help)
    }

    fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Family { text: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn set(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    /// `counts` has each bucket's own count, and one more than there are bounds.
    pub fn set_buckets(&mut self, labels: &Labels, bounds: impl Iterator<Item = f64>, counts: &[u64], sum: f64) {
        let mut total = 0;
        for (bound, count) in bounds.map(|bound| bound.to_string()).chain(["+Inf".to_owned()]).zip(counts) {
            total += count;
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), total);
        }
        self.line("_sum", labels, sum);
        self.line("_count", labels, total);
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        let mut write = || {
            write!(self.text, "{}{suffix}", self.name)?;
            for (nth, (name, value)) in labels.iter().enumerate() {
                write!(self.text, "{}{name}=\"", if nth == 0 { '{' } else { ',' })?;
                write!(Escaped(self.text), "{value}")?;
                self.text.push('"');
            }
            writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" })
        };
        write().expect("a string takes any text");
    }
}

struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            match c {
                '\n' => self.0.push_str("\\n"),
                '"' | '\\' => self.0.extend(['\\', c]),
                _ => self.0.push(c),
            }
        }
        Ok(())
    }
}

/// One line of a page.
#[derive(Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Reads a page as a broker writes it.
pub fn parse(page: &str) -> Option<Vec<Series>> {
    page.split('\n').filter(|line| !line.is_empty() && !line.starts_with('#')).map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<Series> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
    let mut labels = BTreeMap::new();
    while let Some((label, quoted)) = rest.split_once("=\"") {
        let (mut chars, mut text) = (quoted.chars(), String::new());
        loop {
            text.push(match chars.next()? {
                '"' => break,
                '\\' => chars.next().map(|c| if c == 'n' { '\n' } else { c })?,
                c => c,
            });
        }
        labels.insert(label.trim_start_matches(',').to_owned(), text);
        rest = chars.as_str();
    }
    Some(Series { name: name.to_owned(), labels, value: value.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_in_a_label_stays_one_label_of_one_line() {
        let (mut page, group) = (Page::default(), "a\"} 1\nb{c=\"\\n, é\r\\");
        page.gauge("lag", "Help.").set(&[("group", &group), ("partition", &7)], 12);
        assert_eq!(page.0.split('\n').count(), 4);
        let labels = [("group", group), ("partition", "7")].map(|(name, text)| (name.into(), text.into())).into();
        assert_eq!(parse(&page.0).unwrap(), [Series { name: "lag".into(), labels, value: 12.0 }]);
        assert_eq!(parse("<html> no"), None);
    }

    #[test]
    fn buckets_add_up() {
        let mut page = Page::default();
        page.histogram("t", "Help.").set_buckets(&[], [0.5, 1.0].into_iter(), &[1, 0, 2], 9.25);
        let series = "t_bucket{le=\"0.5\"} 1\nt_bucket{le=\"1\"} 1\nt_bucket{le=\"+Inf\"} 3\nt_sum 9.25\nt_count 3\n";
        assert_eq!(page.0, format!("# HELP t Help.\n# TYPE t histogram\n{series}"));
    }
}

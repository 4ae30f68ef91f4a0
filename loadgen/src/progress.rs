//! What a run prints on standard error while it goes.

use std::fmt::Arguments;

use spool_text::output::note;
use spool_text::units::{format_count, format_micros};

use crate::result::Second;

/// Whether a run reports on standard error while it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    EachSecond,
    Silent,
}

impl Progress {
    pub(crate) fn show(self, line: Arguments) {
        if self == Self::EachSecond {
            note(line);
        }
    }

    pub(crate) fn show_second(self, when: &str, second: &Second, length_seconds: f64) {
        let rate = |count: u64| format_count((count as f64 / length_seconds).round() as u64);
        let latency = |count: u64, micros: u64| if count == 0 { "-".to_owned() } else { format_micros(micros) };
        self.show(format_args!(
            "{when:>8}  acked {:>10}/s  p50 {:>8}  p99 {:>8}   read {:>10}/s  p99 {:>8}{}",
            rate(second.acked),
            latency(second.acked, second.ack_p50_us),
            latency(second.acked, second.ack_p99_us),
            rate(second.consumed),
            latency(second.consumed, second.end_to_end_p99_us),
            second.lag.map_or(String::new(), |lag| format!("   lag {}", format_count(lag))),
        ));
    }
}

//! `spool top`: one broker's metrics, live.

mod scrape;
mod view;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use unicode_width::UnicodeWidthChar;

use self::scrape::Scrape;

const ROWS_IN_PRINT: usize = 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  spool serve --http 127.0.0.1:9404 &
  spool top
  spool top broker-2:9404 --once --interval 10s")]
pub struct Arguments {
    /// The address that the broker was given with --http
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:9404")]
    address: String,
    /// The time over which rates are taken
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = super::parse_timeout)]
    interval: Duration,
    /// Print one view and end, as always when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// The most rows in each table [default: what fits the terminal, or else 20]
    #[arg(long, value_name = "COUNT")]
    rows: Option<usize>,
}

pub fn run(Arguments { address, interval, once, rows }: Arguments) -> Result<()> {
    let mut before = super::once_listening(Duration::MAX, || Scrape::take(&address))?;
    if once || !io::stdout().is_terminal() {
        std::thread::sleep(interval);
        let view = view::render(&address, &before, &Scrape::take(&address)?, rows.unwrap_or(ROWS_IN_PRINT));
        return Ok(io::stdout().write_all(view.as_bytes())?);
    }
    let mut pause = interval.min(Duration::from_millis(300));
    loop {
        std::thread::sleep(std::mem::replace(&mut pause, interval));
        let (height, width) = terminal_size();
        let view = match Scrape::take(&address) {
            Ok(now) => {
                let render = |rows| view::render(&address, &before, &now, rows);
                let view = rows.map_or_else(|| tallest(render, height - 1), render);
                before = now;
                view
            }
            // A broker that restarts is worth waiting for.
            Err(error) => format!("{error:#}"),
        };
        // Drawing over the last view leaves the terminal nothing to restore after Ctrl-C.
        let lines = view.lines().take(height - 1).map(|line| truncate(line, width - 1) + "\x1b[K\n");
        let mut out = io::stdout().lock();
        write!(out, "\x1b[H{}\x1b[J", lines.collect::<String>())?;
        out.flush()?;
    }
}

fn tallest(render: impl Fn(usize) -> String, height: usize) -> String {
    let rows: Vec<_> = (1..height).collect();
    render(rows.partition_point(|&rows| render(rows).lines().count() <= height).max(1))
}

fn truncate(line: &str, mut width: usize) -> String {
    line.chars().take_while(|c| width.checked_sub(c.width().unwrap_or(0)).map(|left| width = left).is_some()).collect()
}

/// Lines and columns.
fn terminal_size() -> (usize, usize) {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
}

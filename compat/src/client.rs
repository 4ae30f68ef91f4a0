//! A real Kafka client, wrapped in a program that takes orders. `compat/README.md` lists the orders.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};

use crate::broker::{PATIENCE, lines_of};

/// Killed when dropped, with whatever it started.
pub struct Client {
    child: Child,
    lines: Receiver<String>,
    abilities: Vec<String>,
}

impl Client {
    pub fn start(mut command: Command, address: &str) -> Result<Self> {
        command.arg(address).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let lines = lines_of(&mut child);
        let mut client = Self { child, lines, abilities: Vec::new() };
        client.abilities = client.answer().context("the client did not start")?;
        Ok(client)
    }

    pub fn can(&self, ability: &str) -> bool {
        self.abilities.iter().any(|known| known == ability)
    }

    /// Returns the words of the answer.
    pub fn order(&mut self, order: &str) -> Result<Vec<String>> {
        writeln!(self.child.stdin.as_mut().expect("it is piped"), "{order}")?;
        self.answer().with_context(|| format!("the client failed at `{order:.60}`"))
    }

    pub fn expect(&mut self, order: &str, expected: impl ToString) -> Result<()> {
        let (answer, expected) = (self.order(order)?.join(" "), expected.to_string());
        ensure!(answer == expected, "`{order}` gave {answer:?} instead of {expected:?}");
        Ok(())
    }

    fn answer(&self) -> Result<Vec<String>> {
        Ok(self.lines.recv_timeout(PATIENCE)?.split_whitespace().map(str::to_owned).collect())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: `killpg` takes no pointers, and the group is led by a child that has not been waited for.
        unsafe { libc::killpg(self.child.id() as i32, libc::SIGKILL) };
        let _ = self.child.wait();
    }
}

//! Times durable direct writes, in a file without a name.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

const BLOCK_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 4 << 20;
const SYNCS: u64 = 500;
/// For each of the two measurements.
const TIME: Duration = Duration::from_secs(2);

pub(super) struct Probe {
    file: File,
    /// Random, so that a disk which compresses gains nothing.
    bytes: Vec<u8>,
}

impl Probe {
    /// Fails if `directory` does not take a direct write.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let options = |flags| {
            File::options().write(true).mode(0o600).custom_flags(libc::O_DIRECT | libc::O_DSYNC | flags).clone()
        };
        let file = match options(libc::O_TMPFILE).open(directory) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let path = directory.join(format!(".spool-doctor-{}", uuid::Uuid::new_v4()));
                let file = options(0).create_new(true).open(&path);
                // A refusal of direct I/O comes after the file has been made.
                let _ = std::fs::remove_file(&path);
                file?
            }
            other => other?,
        };
        let mut probe = Self { file, bytes: vec![0; LARGE_BYTES + BLOCK_BYTES] };
        fastrand::Rng::new().fill(&mut probe.bytes);
        probe.write(BLOCK_BYTES, 0)?;
        Ok(probe)
    }

    fn write(&self, bytes: usize, position: u64) -> io::Result<Duration> {
        let (aligned, began) = (&self.bytes[self.bytes.as_ptr().align_offset(BLOCK_BYTES)..], Instant::now());
        self.file.write_all_at(&aligned[..bytes], position).map(|()| began.elapsed())
    }

    /// Times up to `count` sequential writes, and at least one.
    fn series(&self, bytes: usize, count: u64) -> io::Result<Vec<Duration>> {
        let began = Instant::now();
        let turns = (0..count.max(1)).take_while(|&nth| nth == 0 || began.elapsed() < TIME);
        turns.map(|nth| self.write(bytes, nth * bytes as u64)).collect()
    }

    /// Bytes a second into new blocks, as segments are written.
    pub fn bandwidth(&self, max_bytes: u64) -> io::Result<f64> {
        let times = self.series(LARGE_BYTES, max_bytes / LARGE_BYTES as u64)?;
        Ok((times.len() * LARGE_BYTES) as f64 / times.iter().sum::<Duration>().as_secs_f64())
    }

    /// The times of small durable writes, sorted. After [`Self::bandwidth`] they overwrite blocks, as the journal does.
    pub fn sync_times(&self) -> io::Result<Vec<Duration>> {
        let mut times = self.series(BLOCK_BYTES, SYNCS)?;
        times.sort_unstable();
        Ok(times)
    }
}

//! Files under direct I/O. Positions and lengths must be multiples of the device's block size.

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::rc::Rc;

use glommio::io::{Directory, DmaBuffer, DmaFile, OpenOptions};

use crate::error::cause;

/// Aligned memory. It is not zeroed.
pub struct Buffer(Rc<DmaBuffer>);

impl Buffer {
    pub fn new(bytes: usize) -> Self {
        // Registered buffers would count against the memlock limit, which is small for ordinary users.
        Self(Rc::new(glommio::allocate_dma_buffer_global(bytes)))
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        Rc::get_mut(&mut self.0).expect("a buffer is filled before it is written").as_bytes_mut()
    }
}

pub struct DirectFile(DmaFile);

impl DirectFile {
    /// Opens the file for reading and writing, with further `flags` of `open(2)`. glommio panics if the file is
    /// unlinked or renamed during the call.
    pub async fn open(path: &Path, flags: libc::c_int) -> io::Result<Self> {
        OpenOptions::new().read(true).write(true).custom_flags(flags).dma_open(path).await.map(Self).map_err(cause)
    }

    /// Returns how many bytes were written.
    pub async fn write_at(&self, buffer: &Buffer, position: u64) -> io::Result<usize> {
        self.0.write_rc_at(buffer.0.clone(), position).await.map_err(cause)
    }

    /// Fewer bytes come back only at the end of the file.
    pub async fn read_at(&self, position: u64, bytes: usize) -> io::Result<impl Deref<Target = [u8]> + use<>> {
        self.0.read_at_aligned(position, bytes).await.map_err(cause)
    }

    pub async fn sync_data(&self) -> io::Result<()> {
        self.0.fdatasync().await.map_err(cause)
    }
}

/// Makes the directory's entries durable. It uses io_uring, since the helper threads may be busy deleting files.
pub async fn sync_directory(path: &Path) -> io::Result<()> {
    let directory = Directory::open(path).await.map_err(cause)?;
    directory.sync().await.map_err(cause)?;
    directory.close().await.map_err(cause)
}

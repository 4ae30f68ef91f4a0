//! The real disk: `O_DIRECT` files through glommio's io_uring, and its blocking threads for the rest.

use std::cell::RefCell;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use glommio::GlommioError;
use glommio::io::{DmaBuffer, DmaFile, OpenOptions};

use super::{Disk, ballast};

const READ_STEP_BYTES: u64 = 2 << 20;
/// A commit may have to wait behind one such read.
const PREFETCH_STEP_BYTES: u64 = 256 << 10;
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

/// Usable only inside a glommio executor.
#[derive(Clone, Copy, Debug, Default)]
pub struct UringDisk;

/// A file system's size, and how much of it a user without privileges can still fill.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl UringDisk {
    /// Works on any thread.
    pub fn space(path: &Path) -> io::Result<DiskSpace> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut about = MaybeUninit::<libc::statvfs>::uninit();
        // SAFETY: the path ends in a NUL, and `about` has room for the answer.
        check(unsafe { libc::statvfs(path.as_ptr(), about.as_mut_ptr()) } as isize)?;
        // SAFETY: the call succeeded, so it filled `about`.
        let about = unsafe { about.assume_init() };
        Ok(DiskSpace { total_bytes: about.f_blocks * about.f_frsize, free_bytes: about.f_bavail * about.f_frsize })
    }
}

impl Disk for UringDisk {
    type File = DmaFile;
    type Buffer = DmaBuffer;
    type Shared = Arc<File>;

    fn buffer(&self, bytes: usize) -> DmaBuffer {
        // Registered buffers would count against the memlock limit, which is small for ordinary users.
        glommio::allocate_dma_buffer_global(bytes)
    }

    async fn open(&self, path: &Path) -> io::Result<DmaFile> {
        open_direct(path, 0).await
    }

    async fn create(&self, path: &Path) -> io::Result<DmaFile> {
        with_room(async || open_direct(path, libc::O_CREAT).await).await
    }

    async fn write(&self, file: &DmaFile, buffer: DmaBuffer, position: u64) -> io::Result<()> {
        let buffer = Rc::new(buffer);
        with_room(async || match file.write_rc_at(buffer.clone(), position).await.map_err(cause)? {
            written if written == buffer.len() => Ok(()),
            // A direct write falls short when the disk fills under it.
            _ => Err(ErrorKind::StorageFull.into()),
        })
        .await
    }

    async fn read(&self, file: &DmaFile, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        for start in range.clone().step_by(READ_STEP_BYTES as usize) {
            let wanted = (range.end - start).min(READ_STEP_BYTES) as usize;
            let bytes = file.read_at_aligned(start, wanted).await.map_err(cause)?;
            out.extend_from_slice(&bytes);
            if bytes.len() < wanted {
                break;
            }
        }
        Ok(())
    }

    async fn sync(&self, file: &DmaFile) -> io::Result<()> {
        file.fdatasync().await.map_err(cause)
    }

    async fn open_durable(&self, path: &Path) -> io::Result<DmaFile> {
        open_direct(path, libc::O_DSYNC).await
    }

    async fn write_durably(&self, file: &DmaFile, buffer: DmaBuffer, position: u64) -> io::Result<()> {
        // With `O_DSYNC` the kernel completes the write only after its sync, which saves a trip through the ring.
        self.write(file, buffer, position).await
    }

    async fn sync_folder(&self, path: &Path) -> io::Result<()> {
        // Commits wait for this, so it takes the ring and not a thread that may be busy deleting.
        let folder = glommio::io::Directory::open(path).await.map_err(cause)?;
        folder.sync().await.map_err(cause)?;
        folder.close().await.map_err(cause)
    }

    async fn sync_everything(&self, path: &Path) -> io::Result<()> {
        blocking(path, sync_file_system).await
    }

    async fn create_folders(&self, path: &Path) -> io::Result<()> {
        with_room(async || blocking(path, |path| fs::create_dir_all(path)).await).await
    }

    async fn shorten(&self, path: &Path, bytes: u64) -> io::Result<()> {
        blocking(path, move |path| File::options().write(true).open(path)?.set_len(bytes)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        blocking(from, move |from| fs::rename(from, to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        match blocking(path, |path| if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    async fn prune(&self, path: &Path) {
        // It fails when the folder is not empty, which is the point.
        let _ = blocking(path, |path| fs::remove_dir(path)).await;
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
        blocking(path, |path| {
            let (mut files, mut folders) = (Vec::new(), vec![path.to_owned()]);
            while let Some(folder) = folders.pop() {
                for entry in fs::read_dir(folder)? {
                    let path = entry?.path();
                    match fs::metadata(&path) {
                        Ok(about) if about.is_dir() => folders.push(path),
                        Ok(about) => files.push((path, about.len())),
                        // A shard that started sooner may have renamed the draft of its checkpoint.
                        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            Ok(files)
        })
        .await
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(Self::space(path)?.free_bytes)
    }

    fn hold_ballast(&self, root: &Path) {
        ballast::hold(root);
    }

    async fn share(&self, path: &Path) -> io::Result<Arc<File>> {
        blocking(path, |path| {
            let file = File::open(path)?;
            // The kernel's read-ahead could cache the last block, which direct writes still change.
            advise(&file, 0..0, libc::POSIX_FADV_RANDOM);
            Ok(Arc::new(file))
        })
        .await
    }

    async fn prefetch(&self, file: &Arc<File>, range: Range<u64>) -> io::Result<()> {
        let file = file.clone();
        blocking(Path::new("/dev/null"), move |null| {
            // Sending to the null device waits for each page and copies none.
            let null = File::options().write(true).open(null)?;
            let mut position = range.start as libc::off_t;
            while (position as u64) < range.end {
                let left = (range.end - position as u64).min(PREFETCH_STEP_BYTES) as usize;
                advise(&file, position as u64..position as u64 + left as u64, libc::POSIX_FADV_WILLNEED);
                // SAFETY: both descriptors are open, and `position` outlives the call.
                if check(unsafe { libc::sendfile(null.as_raw_fd(), file.as_raw_fd(), &mut position, left) })? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(())
        })
        .await
    }

    async fn sleep(&self, time: Duration) {
        glommio::timer::sleep(time).await;
    }
}

/// glommio decides whether to busy-poll a device by reading the first file that a thread opens on it. An empty file
/// passes that test on devices that cannot poll, whose writes then fail; and where polling works it burns the core.
/// So the first open is write-only, which fails the test.
async fn open_direct(path: &Path, flags: libc::c_int) -> io::Result<DmaFile> {
    thread_local!(static TESTED_DEVICES: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) });
    let open =
        async |read| OpenOptions::new().read(read).write(true).custom_flags(flags).dma_open(path).await.map_err(cause);
    let device = fs::metadata(path).or_else(|_| fs::metadata(path.with_file_name(".")))?.dev();
    if !TESTED_DEVICES.with_borrow(|devices| devices.contains(&device)) {
        open(false).await?.close().await.map_err(cause)?;
        TESTED_DEVICES.with_borrow_mut(|devices| devices.push(device));
    }
    open(true).await
}

pub(crate) fn sync_file_system(path: &Path) -> io::Result<()> {
    let folder = File::open(path)?;
    // SAFETY: the descriptor is open for the whole call.
    check(unsafe { libc::syncfs(folder.as_raw_fd()) } as isize)?;
    // Without a journal, ext4 writes its inodes after the flush that `syncfs` sends. This sends another.
    folder.sync_all()
}

fn advise(file: &File, range: Range<u64>, advice: libc::c_int) {
    let (start, bytes) = (range.start as libc::off_t, (range.end - range.start) as libc::off_t);
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), start, bytes, advice) };
}

fn check(result: isize) -> io::Result<isize> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Strips glommio's own description, since callers add the path and the action.
fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}

async fn blocking<T: Send + 'static>(path: &Path, job: impl FnOnce(&Path) -> T + Send + 'static) -> T {
    let path = path.to_owned();
    glommio::executor().spawn_blocking(move || job(&path)).await
}

/// Appends stop before the disk is full, but another program can still fill it. Then we wait for room.
async fn with_room<T>(attempt: impl AsyncFn() -> io::Result<T>) -> io::Result<T> {
    let mut warned = false;
    loop {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::StorageFull && ballast::release() => {
                tracing::warn!("the disk is full; using the space that was held back for this");
            }
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("the disk is full; a write waits until space is freed");
                }
                glommio::timer::sleep(FULL_DISK_PAUSE).await;
            }
            other => return other,
        }
    }
}

//! The real disk: `O_DIRECT` files through io_uring, and the executor's helper threads for the rest.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use spool_runtime::{Buffer, DirectFile};

use super::{Disk, ballast};

const READ_STEP_BYTES: u64 = 2 << 20;
/// A commit may have to wait behind one such read.
const PREFETCH_STEP_BYTES: u64 = 256 << 10;
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

/// Usable only inside a shard's executor.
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
    type File = DirectFile;
    type Buffer = Buffer;
    type Shared = Arc<File>;

    fn buffer(&self, bytes: usize) -> Buffer {
        Buffer::new(bytes)
    }

    async fn open(&self, path: &Path) -> io::Result<DirectFile> {
        DirectFile::open(path, 0).await
    }

    async fn create(&self, path: &Path) -> io::Result<DirectFile> {
        with_room(async || DirectFile::open(path, libc::O_CREAT).await).await
    }

    async fn write(&self, file: &DirectFile, buffer: Buffer, position: u64) -> io::Result<()> {
        with_room(async || match file.write_at(&buffer, position).await? {
            written if written == buffer.size_bytes() => Ok(()),
            // A direct write falls short when the disk fills under it.
            _ => Err(ErrorKind::StorageFull.into()),
        })
        .await
    }

    async fn read(&self, file: &DirectFile, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        for start in range.clone().step_by(READ_STEP_BYTES as usize) {
            let wanted = (range.end - start).min(READ_STEP_BYTES) as usize;
            let bytes = file.read_at(start, wanted).await?;
            out.extend_from_slice(&bytes);
            if bytes.len() < wanted {
                break;
            }
        }
        Ok(())
    }

    async fn sync(&self, file: &DirectFile) -> io::Result<()> {
        file.sync_data().await
    }

    async fn open_durable(&self, path: &Path) -> io::Result<DirectFile> {
        DirectFile::open(path, libc::O_DSYNC).await
    }

    async fn write_durably(&self, file: &DirectFile, buffer: Buffer, position: u64) -> io::Result<()> {
        // With `O_DSYNC` the kernel completes the write only after its sync, which saves a trip through the ring.
        self.write(file, buffer, position).await
    }

    async fn sync_folder(&self, path: &Path) -> io::Result<()> {
        spool_runtime::sync_directory(path).await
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
        spool_runtime::sleep(time).await;
    }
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

async fn blocking<T: Send + 'static>(path: &Path, job: impl FnOnce(&Path) -> T + Send + 'static) -> T {
    let path = path.to_owned();
    spool_runtime::blocking(move || job(&path)).await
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
                spool_runtime::sleep(FULL_DISK_PAUSE).await;
            }
            other => return other,
        }
    }
}

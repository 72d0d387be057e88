//! Reads a host file without ever holding it open on a FUSE file system. Everything here blocks.
//!
//! Closing such a file waits for its server. If that has hung, so would every child that inherits the descriptor,
//! and the agent's own exit. So a child process does that reading.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use rustix::fs::{OFlags, fstatfs};
use rustix::io::Errno;

/// The hidden subcommand.
pub const NAME: &str = "read-input";
const FUSE_MAGIC: u32 = 0x6573_5546;

/// Keeps hold of a regular file, wherever it is moved, without opening it.
pub struct Handle(File);

impl Handle {
    /// Merely opening a FIFO can hang, and opening a device can start it, so those are refused.
    pub fn of(path: &Path) -> io::Result<(Self, Metadata)> {
        let handle = Self(open(path, OFlags::PATH)?);
        match handle.metadata()? {
            metadata if metadata.is_file() => Ok((handle, metadata)),
            _ => Err(io::Error::other("not a regular file")),
        }
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    /// It leads to the file even after that has been deleted.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Up to `length` bytes.
    pub fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if fstatfs(&self.0)?.f_type as u32 != FUSE_MAGIC {
            return read(&self.path(), offset, length);
        }
        let mut command = Command::new("/proc/self/exe");
        command.args([NAME, &offset.to_string(), &length.to_string()]).stdin(self.0.try_clone()?);
        let (mut child, mut bytes) =
            (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?, Vec::new());
        let output = child.stdout.take().map(|mut output| output.read_to_end(&mut bytes));
        // As PID 1 the agent reaps every child, so the status may be gone. The last byte stands for it.
        let _reaped = child.wait();
        match (output.transpose()?, bytes.pop()) {
            (_, Some(0)) => Ok(bytes),
            (_, errno) => {
                Err(errno.map_or(Errno::IO.into(), |errno| io::Error::from_raw_os_error(errno.into())))
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    offset: u64,
    length: u64,
}

/// The child's side of [`Handle::read`].
pub fn run(Args { offset, length }: Args) -> ExitCode {
    let output = match read("/proc/self/fd/0".as_ref(), offset, length) {
        Ok(bytes) => [bytes, vec![0]].concat(),
        Err(error) => vec![Errno::from_io_error(&error).unwrap_or(Errno::IO).raw_os_error() as u8],
    };
    io::stdout().write_all(&output).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)
}

fn read(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) =
        (open(path, OFlags::NONBLOCK)?, Vec::with_capacity(length.min(4096) as usize));
    if offset > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

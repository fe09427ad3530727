//! The system calls that the standard library lacks. All of Tailrace's `unsafe` is here.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::Space;

/// `IOV_MAX` on Linux and macOS.
const MAX_PARTS: usize = 1024;

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub fn write_vectored_at(file: &File, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
    let count = parts.len().min(MAX_PARTS) as libc::c_int;
    // SAFETY: `IoSlice` has the layout of `iovec`, and `count` does not exceed the slice.
    checked(unsafe { libc::pwritev(file.as_raw_fd(), parts.as_ptr().cast(), count, position as libc::off_t) })
}

pub fn space(dir: &File) -> io::Result<Space> {
    let mut stats = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the pointer is valid for one `statvfs`.
    checked(unsafe { libc::fstatvfs(dir.as_raw_fd(), stats.as_mut_ptr()) } as isize)?;
    // SAFETY: the call succeeded, so it filled the value.
    let stats = unsafe { stats.assume_init() };
    #[allow(clippy::unnecessary_cast, reason = "the fields are narrower on macOS")]
    Ok(Space {
        total_bytes: stats.f_blocks as u64 * stats.f_frsize as u64,
        free_bytes: stats.f_bavail as u64 * stats.f_frsize as u64,
    })
}

/// Raises the limit on open files as far as this process may, and returns the limit in force.
pub fn raise_open_file_limit() -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is valid for one `rlimit`.
    checked(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } as isize)?;
    // macOS reports no maximum, yet refuses more than OPEN_MAX.
    let ceiling = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };
    let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(ceiling).max(limit.rlim_cur), ..limit };
    // SAFETY: the pointer is valid for one `rlimit`.
    let accepted = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0;
    Ok(if accepted { raised.rlim_cur } else { limit.rlim_cur })
}

/// Probes a byte of every 128 KiB, the kernel's unit of read-ahead, and the last one.
#[cfg(target_os = "linux")]
pub fn is_cached(file: &File, position: u64, len: usize) -> bool {
    (0..len).step_by(128 << 10).chain(len.checked_sub(1)).all(|at| {
        let mut byte = 0u8;
        let part = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let at = (position + at as u64) as libc::off_t;
        // SAFETY: the one `iovec` points at `byte`, which outlives the call.
        unsafe { libc::preadv2(file.as_raw_fd(), &part, 1, at, libc::RWF_NOWAIT) == 1 }
    })
}

#[cfg(not(target_os = "linux"))]
pub fn is_cached(_: &File, _: u64, _: usize) -> bool {
    false
}

/// Of the whole file, because the kernel keeps any folio that a range covers only in part.
#[cfg(target_os = "linux")]
pub fn drop_clean_pages(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open while it is borrowed, and the call takes no pointer.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn drop_clean_pages(_: &File) -> io::Result<()> {
    Ok(())
}

#[cfg(target_os = "linux")]
pub fn send_file(socket: &impl AsRawFd, file: &File, position: u64, len: usize) -> io::Result<usize> {
    let mut position = position as libc::off_t;
    // SAFETY: both descriptors are open while they are borrowed, and `position` outlives the call.
    checked(unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut position, len) })
}

#[cfg(target_os = "linux")]
pub fn send_more(socket: &impl AsRawFd, bytes: &[u8]) -> io::Result<usize> {
    let flags = libc::MSG_MORE | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and length come from one slice.
    checked(unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) })
}

fn set_option<T>(socket: BorrowedFd<'_>, level: libc::c_int, name: libc::c_int, value: T) -> io::Result<()> {
    let (pointer, len) = ((&raw const value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the pointer and length are those of `value`, which the kernel only reads.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) } as isize).map(drop)
}

pub fn limit_received(socket: BorrowedFd<'_>, bytes: usize) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_RCVBUF, bytes as libc::c_int)
}

pub fn reset_on_close(socket: BorrowedFd<'_>) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 0 })
}

#[cfg(target_os = "linux")]
pub fn limit_unsent(socket: BorrowedFd<'_>, bytes: usize) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes as libc::c_int)
}

#[cfg(not(target_os = "linux"))]
pub fn limit_unsent(_: BorrowedFd<'_>, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
pub fn queued_bytes(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`, and `bytes` outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } as isize)?;
    checked(bytes as isize)
}

#[cfg(not(target_os = "linux"))]
pub fn queued_bytes(_: BorrowedFd<'_>) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

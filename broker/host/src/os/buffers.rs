//! The kernel's memory for one socket, which a container pays for: [`Buffers`].

use std::os::fd::BorrowedFd;

use super::sys;

/// A socket that refuses an option works on without it, so nothing here fails.
pub struct Buffers<'a>(pub(super) BorrowedFd<'a>);

impl Buffers<'_> {
    /// Bounds what waits for the peer to make room. Bytes in flight do not count, so a long
    /// link stays as fast. Only Linux has this.
    pub fn limit_unsent(&self, bytes: usize) {
        sys::limit_unsent(self.0, bytes).ok();
    }

    /// Stops the kernel from growing the receive buffer, and sets it to twice this at most.
    pub fn limit_received(&self, bytes: usize) {
        sys::limit_received(self.0, bytes).ok();
    }

    /// What was written and the peer has not acknowledged; 0 where that is unknown.
    pub fn queued_bytes(&self) -> usize {
        sys::queued_bytes(self.0).unwrap_or(0)
    }

    /// Otherwise the kernel keeps a closed socket's bytes for minutes, trying to deliver them.
    pub fn discard_on_close(&self) {
        sys::reset_on_close(self.0).ok();
    }
}

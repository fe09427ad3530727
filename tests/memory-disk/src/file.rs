//! An open file of a [`MemoryDisk`]: [`MemoryFile`].

use std::io::{self, ErrorKind, IoSlice};

use tailrace_host::{EIO, File};

use crate::content::Change;
use crate::names::{Inode, holds};
use crate::{MemoryDisk, device_error};

pub struct MemoryFile {
    pub disk: MemoryDisk,
    pub content: Inode,
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        self.disk.state.lock().counts.open_files -= 1;
    }
}

fn range(bytes: &[u8], position: u64, len: usize) -> io::Result<&[u8]> {
    let range = bytes.get(position as usize..).and_then(|rest| rest.get(..len));
    range.ok_or(ErrorKind::UnexpectedEof.into())
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        let _state = self.disk.operate()?;
        Ok(self.content.lock().current.len() as u64)
    }

    fn is_deleted(&self) -> bool {
        !holds(&self.disk.state.lock().root, &self.content)
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let mut state = self.disk.operate()?;
        state.counts.bytes_read += buffer.len() as u64;
        let content = self.content.lock();
        if !content.deceptive
            && content.hollow_from.is_some_and(|from| position as usize + buffer.len() > from)
        {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        buffer.copy_from_slice(range(&content.current, position, buffer.len())?);
        Ok(())
    }

    fn write_all_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        let mut state = self.disk.alive()?;
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let free = state.free_bytes();
        let mut content = self.content.lock();
        let room = (content.current.len() as u64 + free).saturating_sub(position) as usize;
        let (len, result) = if state.next_fails() {
            (state.rng.usize(..=bytes.len().min(room)), Err(device_error()))
        } else if bytes.len() > room {
            (room, Err(ErrorKind::StorageFull.into()))
        } else {
            (bytes.len(), Ok(()))
        };
        bytes.truncate(len);
        content.hollow_from.take_if(|from| position as usize + len > *from);
        content.change(Change::Write(position as usize, bytes));
        content.evicted = false;
        result
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let _state = self.disk.operate()?;
        self.content.lock().change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let gate = self.disk.state.lock().sync_gate.clone();
        drop(gate.lock());
        let mut state = self.disk.operate()?;
        state.counts.syncs += 1;
        let content = &mut *self.content.lock();
        if std::mem::take(&mut state.fail_next_sync) {
            content.fail_sync(&mut state.rng);
            return Err(device_error());
        }
        std::mem::take(&mut content.unsynced).iter().for_each(|change| change.apply(&mut content.synced));
        Ok(())
    }

    fn uncache(&self) -> io::Result<()> {
        let _state = self.disk.operate()?;
        self.content.lock().evict();
        Ok(())
    }

    fn is_cached(&self, position: u64, len: usize) -> bool {
        let Ok(_state) = self.disk.operate() else { return false };
        let content = self.content.lock();
        !content.evicted && range(&content.current, position, len).is_ok()
    }

    fn prefetch(&self, position: u64, len: usize) -> io::Result<()> {
        let _state = self.disk.operate()?;
        let mut content = self.content.lock();
        content.evicted = false;
        range(&content.current, position, len).map(drop)
    }
}

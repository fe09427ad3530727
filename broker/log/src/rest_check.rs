//! Whether anything intact follows a damaged batch: [`RestCheck`].

use std::io;

use tailrace_host::Open;
use tailrace_types::Offset;

use crate::Log;
use crate::epochs::Epochs;
use crate::error::is_damage;
use crate::hole::end_of_damage;
use crate::segment::Segment;
use crate::walk::{Access, Walk};

pub struct RestCheck {
    from: Offset,
    segment: Segment,
    epochs: Epochs,
}

impl Log {
    /// `None` unless the offset is in the last segment that has records.
    pub fn check_rest(&self, from: Offset) -> Option<RestCheck> {
        let last = self.state.segments.iter().rfind(|segment| segment.size > 0)?;
        let check = || RestCheck { from, segment: last.clone(), epochs: self.state.epochs.clone() };
        (last.base..last.end).contains(&from).then(check)
    }
}

impl RestCheck {
    /// Slow. Whether no intact batch is left up to the log's end.
    pub fn is_all_damaged(self) -> io::Result<bool> {
        let RestCheck { from, segment, epochs } = self;
        let file = segment.files.log.open(Open::Existing)?;
        let mut walk = Walk::new(file, segment.boundary(from)?, segment.size, Access::Waiting);
        while walk.at.offset < segment.end {
            let start = walk.at;
            match walk.intact(&epochs) {
                Ok(_) => return Ok(false),
                Err(error) if !is_damage(&error) => return Err(error),
                Err(_) => walk.at = end_of_damage(&segment, start, &epochs)?.0,
            }
        }
        Ok(true)
    }
}

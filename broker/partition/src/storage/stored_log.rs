//! What opening a partition's folder finds: [`StoredLog`].

use tailrace_log::Log;

pub enum StoredLog {
    Log(Box<Log>),
    Damaged,
}

impl StoredLog {
    pub fn log(&self) -> Option<&Log> {
        if let StoredLog::Log(log) = self { Some(log) } else { None }
    }
}

//! What the brokers' clocks may have shown, by the true time: [`Clocks`]. Times are milliseconds since 1970.

#[derive(Default)]
pub struct Clocks {
    /// How far off any clock may always be.
    pub skew_ms: i64,
    /// Those of one clock do not overlap.
    pub jumps: Vec<Jump>,
}

/// For a while one clock is further off.
pub struct Jump {
    pub from: i64,
    pub until: i64,
    pub by_ms: i64,
}

impl Clocks {
    fn between(&self, from: i64, until: i64) -> impl Iterator<Item = &Jump> {
        self.jumps.iter().filter(move |jump| jump.from <= until && from <= jump.until)
    }

    /// The earliest time that a clock showed in this span.
    pub fn earliest(&self, from: i64, until: i64) -> i64 {
        let jumped = self.between(from, until).map(|jump| from.max(jump.from) + jump.by_ms);
        jumped.fold(from, i64::min) - self.skew_ms
    }

    /// The latest time that a clock had shown by then.
    pub fn latest(&self, by: i64) -> i64 {
        let jumped = self.between(i64::MIN, by).map(|jump| by.min(jump.until) + jump.by_ms);
        jumped.fold(by, i64::max).saturating_add(self.skew_ms)
    }

    /// How far jumps took two clocks apart in this span.
    pub fn spread_ms(&self, from: i64, until: i64) -> i64 {
        let offsets = || self.between(from, until).map(|jump| jump.by_ms);
        offsets().fold(0, i64::max) - offsets().fold(0, i64::min)
    }
}

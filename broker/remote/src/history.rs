//! Reading the catalog as of some point, and finding the point for a time.

use futures_util::{StreamExt, stream};
use tailrace_types::Timestamp;

use crate::error::unless_bad;
use crate::{Catalog, Error, Header, Moment, Point, Repository, Result};

const POINTS_AT_ONCE: usize = 8;
/// A search gives up after this many bad points in a row.
const MAX_BAD_POINTS: usize = 100;

impl Repository {
    /// `known` saves reading, if it is on the way.
    pub async fn catalog(&self, number: u64, known: Option<&Catalog>) -> Result<Catalog> {
        if let Some(known) = known.filter(|known| known.header.at.number == number) {
            return Ok(known.clone());
        }
        self.catalog_ending_with(self.point(number).await?, known).await
    }

    pub async fn catalog_ending_with(&self, last: Point, known: Option<&Catalog>) -> Result<Catalog> {
        let number = last.header.at.number;
        let known = known.filter(|known| (last.header.snapshot..number).contains(&known.header.at.number));
        let first = known.map_or(last.header.snapshot, |known| known.header.at.number + 1);
        let mut catalog = known.cloned().unwrap_or_default();
        let mut points =
            stream::iter(first..number).map(|number| self.point(number)).buffered(POINTS_AT_ONCE);
        while let Some(point) = points.next().await {
            catalog.replay(point?)?;
        }
        catalog.replay(last)?;
        Ok(catalog)
    }

    /// The header of the newest point up to this one that can be read.
    pub async fn readable_header(&self, number: u64) -> Result<Header> {
        let found = self.first_readable((1..=number).rev()).await?;
        match found {
            Some(header) => Ok(header),
            None => Ok(self.point(number).await?.header),
        }
    }

    async fn first_readable(&self, numbers: impl Iterator<Item = u64>) -> Result<Option<Header>> {
        for number in numbers.take(MAX_BAD_POINTS) {
            if let Some(point) = unless_bad(self.point(number).await)? {
                return Ok(Some(point.header));
            }
        }
        Ok(None)
    }

    /// The last whole point at or before `time`, or of all. A bad point that may be that one is an error.
    pub async fn whole_point(&self, newest: u64, time: Option<Timestamp>) -> Result<Option<Moment>> {
        let Some(time) = time else {
            let header = self.point(newest).await?.header;
            return Ok(header.whole.filter(|whole| whole.number >= header.horizon.number));
        };
        let horizon = self.readable_header(newest).await?.horizon;
        // The last point that is not later than the time lies in `from..until`, or is `found`.
        let (mut found, mut from, mut until) = (None::<Header>, horizon.number, newest + 1);
        while from < until && time >= horizon.time {
            let middle = from + (until - from) / 2;
            let readable = match self.first_readable(middle..until).await? {
                None => self.first_readable((from..middle).rev()).await?,
                readable => readable,
            };
            match readable {
                Some(header) if header.at.time <= time => {
                    (from, found) = (header.at.number + 1, Some(header))
                }
                Some(header) => until = header.at.number,
                None if found.as_ref().is_some_and(|found| found.at.time == time) => break,
                None => {
                    return Err(self
                        .point(from)
                        .await
                        .err()
                        .unwrap_or(Error::Unavailable("ask again".into())));
                }
            }
        }
        Ok(found.and_then(|header| header.whole).filter(|whole| whole.number >= horizon.number))
    }

    /// The newest catalog. Past a bad point it is the best that can be had, and only a snapshot may follow it.
    pub async fn salvage(&self, newest: u64, known: Option<&Catalog>) -> Result<Catalog> {
        if let Some(catalog) = unless_bad(self.catalog(newest, known).await)? {
            return Ok(catalog);
        }
        let last = self.readable_header(newest).await?;
        let known = known.filter(|known| known.header.at.number >= last.horizon.number);
        // A point that is not whole may list the only copy of tiered records.
        let sound = self.last_replayed(newest, |_| true).await?;
        let catalog =
            known.cloned().into_iter().chain(sound).max_by_key(|it| it.header.at.number).unwrap_or_default();
        Ok(catalog.skip_to(last, newest))
    }

    /// The last whole point before a bad one that can be restored.
    pub async fn last_sound_point(&self, before: u64) -> Result<Option<Moment>> {
        Ok(self.last_replayed(before, Header::is_whole).await?.map(|catalog| catalog.header.at))
    }

    /// The newest catalog that is wanted and can be read, from the horizon up to this point.
    async fn last_replayed(&self, until: u64, is_wanted: fn(&Header) -> bool) -> Result<Option<Catalog>> {
        let mut header = self.readable_header(until).await?;
        let horizon = header.horizon.number;
        loop {
            let (mut catalog, mut found) = (Catalog::default(), None);
            for number in header.snapshot..=header.at.number {
                let point = unless_bad(self.point(number).await)?;
                if point.is_none_or(|point| catalog.replay(point).is_err()) {
                    break;
                } else if is_wanted(&catalog.header) {
                    found = Some(catalog.clone());
                }
            }
            if found.is_some() {
                return Ok(found);
            }
            match self.first_readable((horizon..header.snapshot).rev()).await? {
                Some(earlier) => header = earlier,
                None => return Ok(None),
            }
        }
    }
}

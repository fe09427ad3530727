//! Lists, a page at a time: [`Paging`]. A cursor holds the last item's sort key, so it works on any broker, and
//! items that come or go meanwhile shift nothing.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::login::Call;
use super::output::Answer;
use super::problem::Problem;
use crate::ops::Listed;

const DEFAULT_LIMIT: usize = 100;
pub const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// The most items in this page; 100.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: Option<usize>,
    /// The `next` of the page before. The other parameters must stay the same.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct List<T> {
    pub items: Vec<T>,
    /// The cursor of the next page. Null after the last.
    pub next: Option<String>,
    /// In all pages.
    pub total: usize,
    /// False if a broker gave no answer, so that items or figures are missing.
    pub is_complete: bool,
}

impl<T> From<Vec<T>> for Listed<T> {
    fn from(items: Vec<T>) -> Listed<T> {
        Listed { items, is_complete: true }
    }
}

impl<T> List<T> {
    /// For a list that never outgrows a page.
    pub fn whole(items: Vec<T>) -> List<T> {
        List { total: items.len(), items, next: None, is_complete: true }
    }
}

impl Paging {
    pub fn limit(&self) -> Result<usize, Problem> {
        let limit = Some(self.limit.unwrap_or(DEFAULT_LIMIT)).filter(|it| (1..=MAX_LIMIT).contains(it));
        limit.ok_or_else(|| {
            Problem::malformed(format!("limit must be from 1 to {MAX_LIMIT}; follow `next` for more"))
        })
    }

    pub fn cursor<K: DeserializeOwned>(&self) -> Result<Option<K>, Problem> {
        let read = |text: &str| {
            opened(text).ok_or_else(|| Problem::refused("the cursor is not one that this list has given"))
        };
        self.cursor.as_deref().map(read).transpose()
    }
}

pub fn sealed(value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(postcard::to_allocvec(value).expect("it is plain data"))
}

pub fn opened<K: DeserializeOwned>(text: &str) -> Option<K> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    postcard::take_from_bytes(&bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}

impl Call {
    /// `key` gives each item a place of its own, or `None` to leave it out.
    pub async fn list<T: Serialize + Send + 'static, K: Ord + Serialize + DeserializeOwned>(
        &self,
        all: impl Into<Listed<T>>,
        paging: Paging,
        key: impl Fn(&T) -> Option<K> + Send + 'static,
    ) -> Answer<List<T>> {
        self.list_in_order(all.into(), paging, false, key).await
    }

    pub async fn list_in_order<T: Serialize + Send + 'static, K: Ord + Serialize + DeserializeOwned>(
        &self,
        Listed { items, is_complete }: Listed<T>,
        paging: Paging,
        is_reversed: bool,
        key: impl Fn(&T) -> Option<K> + Send + 'static,
    ) -> Answer<List<T>> {
        self.json_of(move || {
            let (limit, after) = (paging.limit()?, paging.cursor::<K>()?);
            let order = |a: &K, b: &K| if is_reversed { b.cmp(a) } else { a.cmp(b) };
            let mut keyed: Vec<_> = items.into_iter().filter_map(|item| Some((key(&item)?, item))).collect();
            let total = keyed.len();
            keyed.retain(|(key, _)| after.as_ref().is_none_or(|after| order(key, after).is_gt()));
            keyed.sort_by(|(a, _), (b, _)| order(a, b));
            let next = (keyed.len() > limit).then(|| sealed(&keyed[limit - 1].0));
            Ok(List {
                items: keyed.into_iter().take(limit).map(|(_, item)| item).collect(),
                next,
                total,
                is_complete,
            })
        })
        .await
    }
}

/// Whether a name holds the text that a person has typed, in either case.
pub fn finder(search: Option<String>) -> impl Fn(&str) -> bool + Send + 'static {
    let wanted = search.map(|it| it.trim().to_lowercase());
    move |name| wanted.as_ref().is_none_or(|wanted| name.to_lowercase().contains(wanted))
}

/// A figure as a sort key, to three decimals. Unknown ones count as the least.
pub fn rank(figure: Option<f64>) -> i64 {
    figure.map_or(-1, |it| (it * 1000.0) as i64)
}

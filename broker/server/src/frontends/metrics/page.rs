//! A scrape's text, with a limit on its size: [`Page`].
//!
//! The series go straight to the encoder. A registry would keep those of deleted topics and groups.

use std::fmt::Display;
use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use tailrace_metadata::Image;
use tailrace_metadata::owners::Owned;

/// Room for 1,000 groups of 50 partitions each, in about 20 MB.
pub const MAX_SERIES: usize = 200_000;
/// So many series are encoded at a time, which keeps their memory small and warm.
const CHUNK_SERIES: usize = 256;

/// Clients choose their groups' names, which may have 32 KiB each.
const MAX_LABEL_BYTES: usize = 16 << 20;

pub struct Page {
    text: String,
    series_left: usize,
    label_bytes_left: usize,
    dropped: usize,
    /// What tells whose groups and topics are.
    owners: Option<Arc<Image>>,
}

/// The series of one name, being added to a page.
pub struct Series<'a, const LABELS: usize> {
    page: &'a mut Page,
    labels: [&'static str; LABELS],
    family: MetricFamily,
    has_heading: bool,
}

impl Page {
    pub fn new(max_series: usize) -> Page {
        let (text, label_bytes_left) = (String::new(), MAX_LABEL_BYTES);
        Page { text, series_left: max_series, label_bytes_left, dropped: 0, owners: None }
    }

    /// Each series of a group that a namespace has, or of a whole topic, gets the label `owner_namespace`.
    pub fn with_owners(self, image: Arc<Image>) -> Page {
        Page { owners: Some(image), ..self }
    }

    /// Adds the series that `fill` gives, as far as there is room. Each name may be used once.
    pub fn gauges<const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; LABELS],
        fill: impl FnOnce(&mut Series<'_, LABELS>),
    ) {
        self.family(MetricType::GAUGE, name, help, labels, fill);
    }

    pub fn counters<const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; LABELS],
        fill: impl FnOnce(&mut Series<'_, LABELS>),
    ) {
        self.family(MetricType::COUNTER, name, help, labels, fill);
    }

    fn family<const LABELS: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: [&'static str; LABELS],
        fill: impl FnOnce(&mut Series<'_, LABELS>),
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        let mut series = Series { page: self, labels, family, has_heading: false };
        fill(&mut series);
        series.flush();
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.gauges(name, help, [], |series| series.add([], value as f64));
    }

    pub fn families(&mut self, families: &[MetricFamily]) {
        TextEncoder::new().encode_utf8(families, &mut self.text).expect("families have names and series");
    }

    /// Ends the page with a series, beyond the limit, that counts those which did not fit.
    pub fn count_dropped(&mut self, name: &str, help: &str) {
        self.series_left += 1;
        self.gauge(name, help, self.dropped);
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

impl<const LABELS: usize> Series<'_, LABELS> {
    pub fn add(&mut self, values: [&dyn Display; LABELS], value: f64) {
        let page = &mut *self.page;
        if page.series_left == 0 || (LABELS > 0 && page.label_bytes_left == 0) {
            page.dropped += 1;
            return;
        }
        page.series_left -= 1;
        let label = |name: &str, value: String| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value);
            label
        };
        let mut labels: Vec<_> =
            self.labels.into_iter().zip(values).map(|(name, value)| label(name, value.to_string())).collect();
        let owned = match self.labels[..] {
            ["consumergroup", ..] => Some(Owned::Group),
            ["topic"] => Some(Owned::Topic),
            _ => None,
        };
        let owner =
            page.owners.as_ref().zip(owned).and_then(|(it, kind)| it.namespace_of(kind, labels[0].value()));
        labels.extend(owner.map(|namespace| label("owner_namespace", namespace.into())));
        let bytes = labels.iter().map(|label| label.value().len()).sum();
        page.label_bytes_left = page.label_bytes_left.saturating_sub(bytes);
        let (mut metric, mut gauge, mut counter) = (Metric::default(), Gauge::default(), Counter::default());
        gauge.set_value(value);
        counter.set_value(value);
        // The encoder takes the one of the family's type.
        metric.set_gauge(gauge);
        metric.set_counter(counter);
        metric.set_label(labels);
        self.family.mut_metric().push(metric);
        if self.family.get_metric().len() >= CHUNK_SERIES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.family.get_metric().is_empty() {
            return;
        }
        let text = TextEncoder::new()
            .encode_to_string(std::slice::from_ref(&self.family))
            .expect("it has a name and series");
        self.family.mut_metric().clear();
        let mut lines = text.splitn(3, '\n');
        let [help, kind, samples] = [(); 3].map(|()| lines.next().unwrap_or_default());
        if !std::mem::replace(&mut self.has_heading, true) {
            // Two of kafka_exporter's names end as a gauge's may not, and the encoder lacks this type.
            self.page.text += &format!("{help}\n{}\n", kind.replace("_sum gauge", "_sum untyped"));
        }
        self.page.text += samples;
    }
}

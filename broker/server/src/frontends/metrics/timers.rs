//! The series about timers and half messages.

use tailrace_rpc::admin::{ScheduleReport, TimerCounts};

use super::page::{Page, Series};

pub fn render(page: &mut Page, reports: &[ScheduleReport]) {
    type Value = fn(&TimerCounts) -> f64;
    let help = "1 if the broker that holds the topic's timers answered this scrape.";
    page.gauges("tailrace_timers_up", help, ["topic"], |series| {
        reports.iter().for_each(|report| series.add([&report.topic], report.counts.is_some().into()));
    });
    let add = |series: &mut Series<'_, 1>, value: Value| {
        reports.iter().for_each(|it| _ = it.counts.inspect(|counts| series.add([&it.topic], value(counts))));
    };
    let mut gauge =
        |name, help, value: Value| page.gauges(name, help, ["topic"], |series| add(series, value));
    gauge("tailrace_timers_pending", "Records that have yet to reach their target.", |it| it.pending as f64);
    gauge("tailrace_timers_pending_bytes", "The size of their keys, values and headers.", |it| {
        it.bytes as f64
    });
    gauge("tailrace_timers_overdue", "Of those, the ones that have been due for over a second.", |it| {
        it.overdue as f64
    });
    gauge("tailrace_timers_overdue_seconds", "How long the first of those has been due.", |it| {
        it.overdue_seconds
    });
    gauge("tailrace_half_messages_undecided", "Half messages about which producers are still asked.", |it| {
        it.undecided as f64
    });
    gauge("tailrace_half_messages_parked", "Half messages that wait for a person's decision.", |it| {
        it.parked as f64
    });
    gauge(
        "tailrace_half_messages_unchecked_seconds",
        "How long a check has waited for a producer to ask.",
        |it| it.unchecked_seconds,
    );
    let mut counter =
        |name, help, value: Value| page.counters(name, help, ["topic"], |series| add(series, value));
    counter("tailrace_timers_delivered_total", "Records that have reached their target.", |it| {
        it.delivered as f64
    });
    counter("tailrace_timers_cancelled_total", "Records that were cancelled.", |it| it.cancelled as f64);
}

//! The series about what resources declare, and about namespaces' limits.

use tailrace_metadata::owners::Owned;

use super::page::Page;
use crate::services::lag::LagSnapshot;

pub fn render(page: &mut Page, snapshot: &LagSnapshot) {
    let image = &snapshot.image;
    let help = "1 if a ConsumerGroup declares the group, and it does not exist.";
    page.gauges("tailrace_consumergroup_absent", help, ["consumergroup"], |series| {
        for (group, _) in image.owners(Owned::Group).iter().filter(|(_, owner)| !owner.name.is_empty()) {
            let exists = snapshot.groups.contains_key(&**group);
            if exists || snapshot.missing_shards == 0 {
                series.add([group], (!exists).into());
            }
        }
    });
    let (tenants, labels) = (image.tenants(), ["owner_namespace"]);
    page.gauges("tailrace_namespace_partitions", "Partitions of the namespace's topics.", labels, |series| {
        tenants
            .partitions(image)
            .iter()
            .for_each(|(namespace, count)| series.add([namespace], *count as f64));
    });
    page.gauges("tailrace_namespace_partitions_limit", "Its maxPartitions.", labels, |series| {
        for (namespace, limits) in &tenants.limits {
            limits.max_partitions.inspect(|most| series.add([namespace], *most as f64));
        }
    });
}

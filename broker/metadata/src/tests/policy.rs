use tailrace_settings::BrokerSettings;

use super::*;
use crate::policy::check;

fn settings(name: &str, value: &str) -> BrokerSettings {
    BrokerSettings::from_pairs(BTreeMap::from([(name.to_owned(), value.to_owned())])).unwrap()
}

#[test]
fn a_broker_that_forbids_deletion_leaves_the_operators_to_the_clusters_settings() {
    let (image, forbidding) = (Cluster::with_partition().image, settings("delete.topic.enable", "false"));
    assert!(check(&Command::DeleteTopic(PARTITION.topic), &image, &forbidding).is_err());
    assert_eq!(check(&Command::RetireTopic(PARTITION.topic), &image, &forbidding), Ok(()));
}

#[test]
fn configs_that_no_longer_fit_the_defaults_hold_up_no_change_to_others() {
    let alter = |name: &str, value: Option<&str>| Command::AlterConfigs {
        scope: Scope::Group("billing".into()),
        changes: [(name.into(), value.map(Into::into))].into(),
        replace: false,
    };
    let (heartbeat, max_age) = ("consumer.heartbeat.interval.ms", "tailrace.backlog.max.age.ms");
    let (mut cluster, brief) = (Cluster::of(1), settings("group.consumer.session.timeout.ms", "10000"));
    assert!(check(&alter(heartbeat, Some("12000")), &cluster.image, &brief).is_err());
    cluster.submit(alter(heartbeat, Some("12000"))).unwrap();
    cluster.submit(alter(max_age, Some("1000"))).unwrap();
    for command in [alter(max_age, None), alter(max_age, Some("2000")), alter(heartbeat, None)] {
        assert_eq!(check(&command, &cluster.image, &brief), Ok(()));
    }
    assert!(check(&alter(heartbeat, Some("13000")), &cluster.image, &brief).is_err());
}

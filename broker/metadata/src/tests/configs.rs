//! The configs of brokers and groups.

use super::*;

impl Cluster {
    pub(super) fn alter(
        &mut self,
        scope: Scope,
        name: &str,
        value: Option<&str>,
    ) -> Result<Outcome, Refusal> {
        let changes = [(name.into(), value.map(String::from))].into();
        self.submit(Command::AlterConfigs { scope, changes, replace: false })
    }
}

#[test]
fn a_minimum_for_all_brokers_holds_where_the_topic_has_none() {
    let mut cluster = Cluster::with_partition();
    cluster.alter(Scope::AllBrokers, "min.insync.replicas", Some("3")).unwrap();
    assert_eq!(cluster.partition().min_isr, 3);
    cluster.alter(Scope::AllBrokers, "min.insync.replicas", None).unwrap();
    assert_eq!((cluster.partition().min_isr, &*cluster.image.configs), (2, &Default::default()));
    cluster.configure("min.insync.replicas", "1").unwrap();
    cluster.alter(Scope::AllBrokers, "min.insync.replicas", Some("3")).unwrap();
    assert_eq!(cluster.partition().min_isr, 1);
}

#[test]
fn what_cannot_be_set_is_refused_by_name() {
    let mut cluster = Cluster::of(1);
    let (one, group) = (Scope::Broker(BrokerId(0)), Scope::Group("g".into()));
    for (scope, name, value, why) in [
        (&one, "num.partitions", "3", "num.partitions cannot change while a broker runs"),
        (&one, "min.insync.replicas", "1", "only for all brokers"),
        (&one, "log.retention.ms", "0", "would delete every record"),
        (&one, "log.retenton.ms", "5", "did you mean log.retention.ms"),
        (&Scope::Broker(BrokerId(1)), "log.retention.ms", "5", "broker 1 is not registered"),
        (&group, "consumer.session.timeout", "5", "did you mean consumer.session.timeout.ms"),
        (&group, "consumer.session.timeout.ms", "soon", "expected a whole number"),
    ] {
        let message = cluster.alter(scope.clone(), name, Some(value)).unwrap_err().message;
        assert!(message.contains(why), "{message}");
    }
    cluster.alter(one.clone(), "num.io.threads", Some("8")).unwrap();
    assert_eq!(cluster.image.configs(&one).len(), 1);
}

use super::*;

fn spread(partitions: i32, replicas: i16) -> Layout {
    Layout::Spread { partitions: Some(partitions), replicas: Some(replicas) }
}

#[test]
fn bad_topics_are_refused_with_their_cause() {
    use RefusalKind::*;
    let mut cluster = Cluster::of(3);
    cluster.create("a.b", spread(1, 1)).unwrap();
    let assigned = |replicas: &[&[i32]]| Layout::Assigned(replicas.iter().map(|list| ids(list)).collect());
    for (name, layout, kind) in [
        ("", spread(1, 1), InvalidTopicName),
        ("..", spread(1, 1), InvalidTopicName),
        ("a/b", spread(1, 1), InvalidTopicName),
        ("a_b", spread(1, 1), InvalidTopicName),
        ("a.b", spread(1, 1), TopicExists),
        ("t", spread(0, 1), InvalidPartitions),
        ("t", spread(-5, 1), InvalidPartitions),
        ("t", spread(i32::MAX, 1), OverLimit),
        ("t", spread(1, 0), InvalidReplicationFactor),
        ("t", spread(1, 4), InvalidReplicationFactor),
        ("t", assigned(&[]), InvalidPartitions),
        ("t", assigned(&[&[]]), InvalidAssignment),
        ("t", assigned(&[&[0, 0]]), InvalidAssignment),
        ("t", assigned(&[&[7]]), InvalidAssignment),
        ("t", assigned(&[&[0], &[1, 2]]), InvalidAssignment),
    ] {
        assert_eq!(cluster.create(name, layout.clone()).unwrap_err().kind, kind, "{name} {layout:?}");
    }
    assert_eq!(cluster.configure("retention.ms", "soon").unwrap_err().kind, InvalidConfig);
    assert_eq!(cluster.configure("no.such.setting", "1").unwrap_err().kind, InvalidConfig);
}

#[test]
fn the_minimum_is_half_the_replicas_and_never_more_than_all() {
    for (replicas, minimum) in [(1, 1), (2, 1), (3, 2), (5, 3)] {
        let mut cluster = Cluster::of(5);
        cluster.create("orders", spread(1, replicas)).unwrap();
        assert_eq!(cluster.partition().min_isr, minimum);
        cluster.configure("min.insync.replicas", "9").unwrap();
        assert_eq!(cluster.partition().min_isr, replicas as u16);
    }
}

#[test]
fn the_first_broker_of_three_does_not_create_topics_with_one_replica() {
    let mut cluster = Cluster::of(1);
    let default = Layout::Spread { partitions: None, replicas: None };
    cluster.submit(Command::SetPolicy(Policy { founders: 3, ..Policy::default() })).unwrap();
    assert!(cluster.create("orders", default.clone()).is_err());
    (1..3).for_each(|id| cluster.start(id, false));
    assert_eq!(cluster.create("orders", default), Ok(Outcome::Topic { partitions: 1, replicas: 3 }));
}

#[test]
fn a_repeated_creation_succeeds_and_a_validation_changes_nothing() {
    let mut cluster = Cluster::of(1);
    let topic = NewTopic { id: TopicId(1), name: "t".into(), layout: spread(2, 1), configs: BTreeMap::new() };
    let create = Command::CreateTopic(topic);
    let created = Ok(Outcome::Topic { partitions: 2, replicas: 1 });
    assert_eq!(cluster.submit(Command::Validate(Box::new(create.clone()))), created);
    assert_eq!(cluster.image.topics().count(), 0);
    assert_eq!(cluster.submit(create.clone()), created);
    assert_eq!(cluster.submit(create), created);
}

#[test]
fn topics_only_grow() {
    let mut cluster = Cluster::with_partition();
    let grow = |total| Command::AddPartitions { topic: PARTITION.topic, total, assignments: None };
    cluster.submit(grow(3)).unwrap();
    let leaders: Vec<_> = cluster.image.partitions().filter_map(|(_, partition)| partition.leader).collect();
    assert_eq!(leaders, ids(&[0, 1, 2]));
    for total in [3, 2, i32::MIN] {
        assert_eq!(cluster.submit(grow(total)).unwrap_err().kind, RefusalKind::InvalidPartitions);
    }
}

#[test]
fn the_offsets_topic_cannot_lose_its_records() {
    let mut cluster = Cluster::of(1);
    cluster.create(internal::OFFSETS.name, spread(1, 1)).unwrap();
    assert!(cluster.configure("cleanup.policy", "delete").is_err());
    assert!(cluster.submit(Command::DeleteTopic(PARTITION.topic)).is_err());
    assert!(
        cluster
            .submit(Command::AddPartitions { topic: PARTITION.topic, total: 2, assignments: None })
            .is_err()
    );
}

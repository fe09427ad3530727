use super::*;

#[test]
fn a_newer_format_is_refused_by_name() {
    let error = decode::<Image>(&encoding::encode_as(encoding::FORMAT + 1, &())).unwrap_err().to_string();
    assert!(error.contains(&format!("format version {}", encoding::FORMAT + 1)), "{error}");
}

#[test]
fn an_upgrade_can_be_rolled_back_until_it_is_finalized() {
    assert_eq!(Cluster::of(1).image.format(), encoding::FORMAT);
    let mut cluster = Cluster::default();
    let run = |cluster: &mut Cluster, id, newest_format| {
        let registration = Registration { newest_format, ..cluster.registration(id, true) };
        cluster.submit(Command::Register(registration))
    };
    for (id, newest) in [(0, 4), (1, 4), (0, 5), (1, 5), (1, 4)] {
        run(&mut cluster, id, newest).unwrap();
    }
    cluster.refuses(Command::SetTenants(Default::default()), "finalize the upgrade");
    let changes = [("max.connections".into(), Some("1".into()))].into();
    let configure = Command::AlterConfigs { scope: crate::Scope::AllBrokers, changes, replace: false };
    cluster.refuses(configure, "finalize the upgrade");
    cluster.refuses(Command::Finalize(5), "broker 1 reads formats up to 4");

    run(&mut cluster, 1, 5).unwrap();
    assert_eq!((cluster.image.format(), cluster.image.available_format()), (4, 5));
    cluster.submit(Command::Finalize(5)).unwrap();
    cluster.refuses(Command::Finalize(4), "cannot go back");
    assert!(run(&mut cluster, 1, 4).unwrap_err().message.contains("run a newer release"));
}

#[test]
fn a_retired_name_is_free_again_once_it_is_asked_for() {
    let mut cluster = Cluster::with_partition();
    cluster.submit(Command::RetireTopic(PARTITION.topic)).unwrap();
    assert!(cluster.image.is_retired("orders") && cluster.image.topic_named("orders").is_none());
    cluster.create("orders", Layout::Assigned(vec![ids(&[0])])).unwrap();
    assert!(!cluster.image.is_retired("orders"));
}

#[test]
fn what_0_5_0_would_pass_over_waits_for_format_5() {
    let mut cluster = Cluster::default();
    let run = |cluster: &mut Cluster, newest_format| {
        let registration = Registration { newest_format, ..cluster.registration(0, true) };
        cluster.start_as(registration);
    };
    run(&mut cluster, 4);
    cluster.create("orders", Layout::Assigned(vec![ids(&[0])])).unwrap();
    cluster.configure("compression.type", "producer").unwrap();
    let for_all = |name: &str, value: &str| {
        let changes = [(name.into(), Some(value.into()))].into();
        Command::AlterConfigs { scope: crate::Scope::AllBrokers, changes, replace: false }
    };
    let changes = [("compression.type".into(), Some("lz4".into()))].into();
    let (layout, configs) =
        (Layout::Assigned(vec![ids(&[0])]), [("compression.type".into(), "zstd".into())].into());
    let commands = [
        Command::AlterTopicConfigs { topic: PARTITION.topic, changes, replace: false },
        Command::CreateTopic(NewTopic { id: TopicId(77), name: "packed".into(), layout, configs }),
        for_all("compression.type", "gzip"),
        for_all("max.connections", "5"),
    ];
    commands.iter().for_each(|command| cluster.refuses(command.clone(), "needs format 5"));
    run(&mut cluster, 5);
    cluster.submit(Command::Finalize(5)).unwrap();
    commands.into_iter().for_each(|command| _ = cluster.submit(command).unwrap());
}

#[test]
fn a_new_cluster_has_the_first_format_and_records_it_for_0_5_0() {
    let mut cluster = Cluster::default();
    assert_eq!((cluster.image.format(), cluster.image.available_format()), (4, 4));
    let registration = Registration { newest_format: 4, ..cluster.registration(0, true) };
    let mut delta = MetadataDelta::on(&cluster.image);
    delta.decide(&Command::Register(registration)).unwrap();
    assert_eq!(delta.into_commit().unwrap().records[0], Record::Format(4));
    assert_eq!(encode(&())[..2], [0, 1]);
}

#[test]
fn a_registration_names_the_run_that_it_replaces_as_0_5_0_does() {
    let mut cluster = Cluster::of(1);
    for (id, expected) in [(0, r#""replaces":1,"#), (1, r#""replaces":null,"#)] {
        let json = serde_json::to_string(&cluster.registration(id, true)).unwrap();
        assert!(json.contains(expected), "{json}");
    }
}

#[test]
fn stored_metadata_is_refused_only_if_it_ends_below_the_first_format() {
    let check = |snapshot: Option<&Image>, records: &[Record]| {
        let commits = (snapshot.map_or(0, |image| image.version)..)
            .zip(records)
            .map(|(base_version, record)| encode(&Commit { base_version, records: vec![record.clone()] }));
        let checked = check_stored_format(snapshot.map(encode).as_ref(), &commits.collect::<Vec<_>>());
        checked.map_err(|error| error.to_string())
    };
    let image = Cluster::of(1).image;
    let (policy, broker) =
        (Record::Policy(Policy::default()), Record::Broker(image.brokers[&BrokerId(0)].clone()));
    assert_eq!(check(None, &[]), Ok(()));
    assert_eq!(check(None, std::slice::from_ref(&policy)), Ok(()), "0.5.0 before its first registration");
    assert_eq!(check(None, &[policy.clone(), Record::Format(4), broker.clone()]), Ok(()));
    assert!(check(None, &[policy, broker]).unwrap_err().contains("has format 1"));

    let old = Image { format: Some(3), ..image };
    assert!(check(Some(&old), &[]).unwrap_err().contains("has format 3"));
    assert_eq!(check(Some(&old), &[Record::Format(4)]), Ok(()));
}

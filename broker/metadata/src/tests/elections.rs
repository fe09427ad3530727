use tailrace_types::{LeaderEpoch, LogPosition, Offset};

use super::*;

impl Cluster {
    /// Leader, ISR, eligible and last known replicas.
    fn roles(&self) -> String {
        let Partition { leader, isr, eligible, last_known, .. } = &*self.partition();
        let list = |brokers: &[BrokerId]| brokers.iter().map(BrokerId::to_string).collect::<String>();
        let (leader, isr) = (list(leader.as_slice()), list(isr));
        format!("leader={leader} isr={isr} eligible={} known={}", list(eligible), list(last_known))
    }

    fn change(&self, remove: &[i32], add: &[i32], yield_to: Option<i32>) -> Command {
        Command::ChangeIsr(vec![IsrChange {
            partition: PARTITION,
            partition_epoch: self.partition().partition_epoch,
            remove: ids(remove),
            add: add.iter().map(|id| (BrokerId(*id), self.epoch(*id))).collect(),
            yield_to: yield_to.map(BrokerId),
            distrust: None,
        }])
    }

    /// Each log is a broker with its last epoch and end offset, or `None` if it is damaged.
    fn recover(&mut self, logs: &[(i32, Option<(i32, i64)>)], unclean: bool) -> Result<Outcome, Refusal> {
        let reports = logs.iter().map(|(id, log)| LogReport {
            broker: BrokerId(*id),
            epoch: self.epoch(*id),
            position: log.map(|(epoch, end)| LogPosition {
                last_epoch: LeaderEpoch::from_wire(epoch),
                end: Offset(end),
            }),
        });
        let partition_epoch = self.partition().partition_epoch;
        self.submit(Command::Recover {
            partition: PARTITION,
            partition_epoch,
            reports: reports.collect(),
            unclean,
        })
    }
}

#[test]
fn fencing_moves_the_leader_and_raises_its_epoch() {
    let mut cluster = Cluster::with_partition();
    cluster.fence(2);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(0));
    cluster.fence(0);
    assert_eq!(cluster.roles(), "leader=1 isr=1 eligible=0 known=");
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
}

#[test]
fn kip_966_a_crashed_last_leader_loses_to_an_eligible_replica() {
    let mut cluster = Cluster::with_partition();
    cluster.fence(2);
    cluster.fence(1);
    cluster.start(0, false);
    assert_eq!(cluster.roles(), "leader= isr= eligible=1 known=0");
    cluster.start(2, true);
    assert!(cluster.recover(&[(0, Some((0, 9))), (2, Some((0, 5)))], false).is_err());
    cluster.start(1, true);
    assert_eq!(cluster.roles(), "leader=1 isr=1 eligible= known=0");
}

#[test]
fn kip_903_a_delayed_request_cannot_add_a_restarted_broker() {
    let mut cluster = Cluster::with_partition();
    cluster.fence(2);
    cluster.start(2, false);
    let held = cluster.change(&[], &[2], None);
    cluster.start(2, false);
    cluster.submit(held).unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=01 eligible= known=");
    cluster.submit(cluster.change(&[], &[2], None)).unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=012 eligible= known=");
}

#[test]
fn kip_841_a_refused_request_for_a_fenced_broker_never_applies_later() {
    let mut cluster = Cluster::with_partition();
    cluster.fence(2);
    let request = cluster.change(&[], &[2], None);
    cluster.submit(request.clone()).unwrap();
    cluster.submit(Command::Unfence(BrokerId(2), cluster.epoch(2))).unwrap();
    cluster.submit(request).unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=01 eligible= known=");
}

#[test]
fn after_all_crash_the_most_complete_log_wins_once_the_last_known_have_answered() {
    let mut cluster = Cluster::with_partition();
    (0..3).for_each(|id| cluster.start(id, false));
    assert_eq!(cluster.roles(), "leader= isr= eligible= known=12");
    let error = cluster.recover(&[(0, Some((1, 5))), (1, Some((0, 9)))], false).unwrap_err();
    assert!(error.message.contains("broker 2"), "{error}");
    cluster.recover(&[(1, Some((0, 9))), (2, Some((1, 4)))], false).unwrap();
    assert_eq!(cluster.roles(), "leader=2 isr=2 eligible= known=1");
    assert_eq!(cluster.partition().possible_loss_at, Some(cluster.partition().leader_epoch));
}

#[test]
fn an_empty_log_never_replaces_a_damaged_one_unasked() {
    let mut cluster = Cluster::with_partition();
    (0..3).for_each(|id| cluster.start(id, false));
    let logs = [(1, None), (2, Some((-1, 0)))];
    assert!(cluster.recover(&logs, false).is_err());
    cluster.recover(&logs, true).unwrap();
    assert_eq!(cluster.partition().leader, Some(BrokerId(2)));
}

#[test]
fn an_unclean_election_needs_the_setting_or_an_order() {
    let mut cluster = Cluster::with_partition();
    [2, 1, 0].into_iter().for_each(|id| cluster.fence(id));
    cluster.start(2, true);
    assert!(cluster.recover(&[(2, Some((0, 1)))], false).is_err());
    cluster.configure("unclean.leader.election.enable", "true").unwrap();
    cluster.recover(&[(2, Some((0, 1)))], false).unwrap();
    assert_eq!(cluster.roles(), "leader=2 isr=2 eligible= known=");
}

#[test]
fn a_clean_restart_keeps_eligibility_but_not_the_leader_epoch() {
    let mut cluster = Cluster::of(1);
    cluster.create("orders", Layout::Assigned(vec![ids(&[0])])).unwrap();
    cluster.start(0, true);
    assert_eq!(cluster.roles(), "leader=0 isr=0 eligible= known=");
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(2));

    let registration = Registration { damaged: vec![PARTITION], ..cluster.registration(0, true) };
    cluster.start_as(registration);
    assert_eq!(cluster.roles(), "leader= isr= eligible= known=0");
}

#[test]
fn lowering_the_minimum_clears_the_eligible_set() {
    let mut cluster = Cluster::with_partition();
    cluster.submit(cluster.change(&[1, 2], &[], None)).unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=0 eligible=12 known=");
    cluster.configure("min.insync.replicas", "1").unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=0 eligible= known=");
}

#[test]
fn a_leader_below_its_minimum_yields_only_to_an_eligible_replica() {
    let mut cluster = Cluster::with_partition();
    cluster.submit(cluster.change(&[1], &[], None)).unwrap();
    cluster.submit(cluster.change(&[2], &[], None)).unwrap();
    cluster.submit(cluster.change(&[], &[], Some(1))).unwrap();
    assert_eq!(cluster.roles(), "leader=0 isr=0 eligible=2 known=");
    cluster.submit(cluster.change(&[], &[], Some(2))).unwrap();
    assert_eq!(cluster.roles(), "leader=2 isr=2 eligible=0 known=");
}

#[test]
fn a_broker_id_passes_to_a_new_disk_only_when_free_and_never_back() {
    let mut cluster = Cluster::with_partition();
    let old = cluster.registration(0, true);
    let new = Registration { disk: DiskId(99), ..cluster.registration(0, true) };
    let refusal = |cluster: &mut Cluster, registration: &Registration| {
        cluster.submit(Command::Register(registration.clone())).unwrap_err().kind
    };
    assert_eq!(refusal(&mut cluster, &new), RefusalKind::BrokerIdTaken);
    cluster.fence(1);
    cluster.fence(0);
    cluster.start_as(new);
    assert_eq!(cluster.roles(), "leader=2 isr=2 eligible= known=0");
    assert_eq!(refusal(&mut cluster, &old), RefusalKind::BrokerIdTaken);
    cluster.fence(0);
    assert_eq!(refusal(&mut cluster, &old), RefusalKind::RetiredDisk);
}

#[test]
fn a_repeated_registration_changes_nothing_and_a_stopped_broker_stays_stopped() {
    let mut cluster = Cluster::of(1);
    let registration = cluster.registration(0, false);
    cluster.start_as(registration.clone());
    cluster.submit(Command::Stop(BrokerId(0), cluster.epoch(0))).unwrap();
    let before = cluster.image.clone();
    cluster.start_as(registration);
    assert_eq!(cluster.image, before);
}

#[test]
fn a_later_epoch_on_an_abandoned_branch_loses_to_the_last_known_logs() {
    for (outsider, winner) in [((1, 2), 1), ((0, 20), 0)] {
        let mut cluster = Cluster::with_partition();
        (0..3).for_each(|id| cluster.start(id, false));
        cluster.recover(&[(0, Some(outsider)), (1, Some((0, 17))), (2, Some((0, 17)))], false).unwrap();
        assert_eq!(cluster.partition().leader, Some(BrokerId(winner)));
    }
}

#[test]
fn a_recovered_leader_that_loses_its_disk_while_alone_does_not_empty_the_others() {
    let mut cluster = Cluster::with_partition();
    (0..3).for_each(|id| cluster.start(id, false));
    cluster.recover(&[(0, Some((0, 17))), (1, Some((0, 17))), (2, Some((0, 17)))], false).unwrap();
    assert_eq!(cluster.partition().leader, Some(BrokerId(0)));

    (0..3).for_each(|id| cluster.fence(id));
    let replaced = Registration { disk: DiskId(99), ..cluster.registration(0, false) };
    cluster.start_as(replaced);
    let empty = (0, Some((-1, 0)));
    assert!(cluster.recover(&[empty], false).is_err(), "the empty log was elected");
    (1..3).for_each(|id| cluster.start(id, false));
    cluster.recover(&[empty, (1, Some((0, 17))), (2, Some((0, 17)))], false).unwrap();
    assert_eq!(cluster.partition().leader, Some(BrokerId(1)));
}

#[test]
fn a_dead_runs_late_registration_does_not_displace_its_successor() {
    let mut cluster = Cluster::with_partition();
    let late = cluster.registration(0, false);
    cluster.start(0, false);
    let epoch = cluster.epoch(0);
    assert_eq!(cluster.submit(Command::Register(late)), Ok(Outcome::MustReplace(epoch)));
    assert!(cluster.image.is_live_at(BrokerId(0), epoch));
}

#[test]
fn a_registration_that_knows_of_no_run_before_it_must_name_it() {
    let mut cluster = Cluster::with_partition();
    let mut sent = serde_json::to_value(cluster.registration(0, false)).unwrap();
    sent["replaces"] = serde_json::Value::Null;
    let command = Command::Register(serde_json::from_value(sent).unwrap());
    assert_eq!(cluster.submit(command), Ok(Outcome::MustReplace(cluster.epoch(0))));
}

//! Members' requests, each sent to the protocol that its group is under, and the moves between the two.

use super::{GroupShard, SHARED, check_group_id};
use crate::classic::{ClassicGroup, Step};
use crate::consumer::{self, PROTOCOL_TYPE};
use crate::{
    Caller, ConsumerGroup, ConsumerHeartbeat, ConsumerHeartbeatReply, Effects, GroupError, Join, Machine,
    Now, Record, Reply, SyncGroup, Ticket, Topics,
};

impl GroupShard {
    /// The ticket is answered with [`Reply::Joined`] or an error, now or in a later step.
    pub fn join(
        &mut self,
        ticket: Ticket,
        join: &Join,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) {
        if let Err(error) = self.try_join(ticket, join, topics, now, effects) {
            effects.replies.push((ticket, Err(error)));
        }
    }

    fn try_join(
        &mut self,
        ticket: Ticket,
        join: &Join,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<(), GroupError> {
        check_group_id(join.group)?;
        join.check(&self.settings)?;
        if self.is_shared(join.group) {
            return Err(GroupError::InconsistentProtocol);
        }
        self.return_to_classic(join, topics, now, effects);
        let join_consumers =
            |group: &mut ConsumerGroup, step: &mut consumer::Step| group.classic_join(join, topics, step);
        if let Some(joined) = self.consumer_step(join.group, now, effects, join_consumers) {
            effects.replies.push((ticket, Ok(Reply::Joined(joined?))));
            return Ok(());
        }
        if join.member_id.is_empty() && !self.groups.contains_key(join.group) {
            self.check_new_group(join.group)?;
            self.create(join.group.into());
        }
        let records_before = effects.records.len();
        let joined = self.step(join.group, now, effects, |live, step| live.join(ticket, join, step));
        joined.ok_or(GroupError::UnknownMember)??;
        if effects.records.len() == records_before
            && let (Some(group), Some(instance_id)) = (self.groups.get(join.group), join.instance_id)
            && let Some(record) = group.record_with_current_holder(instance_id)
        {
            effects.records.push(Record::Group { group: group.id.clone(), value: Some(record) });
        }
        Ok(())
    }

    /// A group goes back to the classic protocol at the first join after its last new member has gone.
    fn return_to_classic(
        &mut self,
        join: &Join,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) {
        let Some(group) = self.groups.get(join.group) else { return };
        let Some(consumers) = group.consumers() else { return };
        let Some(record) = consumers.to_classic(join.member_id, topics, now) else { return };
        let id = group.id.clone();
        effects.records.push(Record::Group { group: id.clone(), value: Some(record.clone()) });
        let members = consumers.members().keys().cloned();
        effects.records.extend(members.map(|member| Record::ConsumerMember {
            group: id.clone(),
            member,
            value: None,
        }));
        effects.records.push(Record::ConsumerGroup { group: id.clone(), value: None });
        self.change(&id, |group, settings| {
            group.consumers = None;
            group.replay(Record::Group { group: id.clone(), value: Some(record.clone()) });
            group.live = match record.members.is_empty() {
                true => ClassicGroup::restore(&record, settings, now.instant),
                false => ClassicGroup::take_over(&record, settings, now.instant),
            };
        });
    }

    /// The ticket is answered with [`Reply::Assigned`] or an error, now or in a later step.
    pub fn sync(
        &mut self,
        ticket: Ticket,
        sync: &SyncGroup,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) {
        let outcome = check_group_id(sync.group).and_then(|()| {
            match self
                .consumer_step(sync.group, now, effects, |group, step| group.classic_sync(sync, topics, step))
            {
                Some(assigned) => assigned.map(|it| effects.replies.push((ticket, Ok(Reply::Assigned(it))))),
                None => (self.step(sync.group, now, effects, |live, step| live.sync(ticket, sync, step)))
                    .ok_or(GroupError::UnknownMember)?,
            }
        });
        if let Err(error) = outcome {
            effects.replies.push((ticket, Err(error)));
        }
    }

    pub fn heartbeat(&mut self, group: &str, caller: Caller, now: Now) -> Result<(), GroupError> {
        check_group_id(group)?;
        let heartbeat = self.change(group, |group, _| match &mut group.consumers {
            Some(consumers) => consumers.classic_heartbeat(caller, now.instant),
            None => group.live.heartbeat(caller, now.instant),
        });
        heartbeat.ok_or(GroupError::UnknownMember)?
    }

    /// Gives an outcome for each leaver. Their generations do not matter.
    pub fn leave(
        &mut self,
        group: &str,
        leavers: &[Caller],
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(group)?;
        let outcomes = (self.consumer_step(group, now, effects, |group, step| group.leave(leavers, step)))
            .or_else(|| self.step(group, now, effects, |live, step| live.leave(leavers, step)));
        Ok(outcomes.unwrap_or_else(|| vec![Err(GroupError::UnknownMember); leavers.len()]))
    }

    /// The one request of the new protocol (KIP-848).
    pub fn consumer_heartbeat(
        &mut self,
        heartbeat: &ConsumerHeartbeat,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<ConsumerHeartbeatReply, GroupError> {
        heartbeat.check(&self.settings)?;
        if self.is_shared(heartbeat.group) {
            return Err(SHARED);
        }
        if heartbeat.epoch == 0
            && self.groups.get(heartbeat.group).is_none_or(|group| group.consumers.is_none())
        {
            self.move_to_new_protocol(heartbeat.group, topics, now, effects)?;
        }
        let reply = self.consumer_step(heartbeat.group, now, effects, |group, step| {
            group.heartbeat(heartbeat, topics, step)
        });
        // Its group may have gone while it stalled. Clients know to join again on this error.
        reply.ok_or(GroupError::UnknownMember)?
    }

    /// For a heartbeat that came while nothing could be stored, which is not the member's fault.
    pub fn excuse_consumer(&mut self, group: &str, member_id: &str, now: Now) {
        self.change(group, |group, _| group.consumers.as_mut().map(|it| it.excuse(member_id, now.instant)));
    }

    /// Creates the group, or takes over a classic one whose members keep their partitions.
    fn move_to_new_protocol(
        &mut self,
        id: &str,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<(), GroupError> {
        let none = ClassicGroup::default();
        let (id, classic) = match self.groups.get(id) {
            Some(group) => (group.id.clone(), &group.live),
            None => self.check_new_group(id).map(|()| (id.into(), &none))?,
        };
        if classic.member_count() > 0 && classic.protocol_type() != PROTOCOL_TYPE {
            return Err(GroupError::NotFound("the group's members are not consumers"));
        }
        let mut records = ConsumerGroup::from_classic(&id, classic, topics, now)?;
        records.extend(self.groups.get(&id).into_iter().flat_map(|group| group.tombstones()));
        // The heartbeat that follows must see them, and replaying them twice does no harm.
        records.iter().for_each(|record| self.replay(record.clone()));
        effects.records.extend(records);
        self.step(&id, now, effects, ClassicGroup::disband);
        self.change(&id, |group, _| group.consumers.as_mut().map(|group| group.resume(now.instant)));
        Ok(())
    }

    /// Runs a step of the classic protocol, and turns what it wants recorded into a record.
    pub(super) fn step<T>(
        &mut self,
        id: &str,
        now: Now,
        effects: &mut Effects<Self>,
        run: impl FnOnce(&mut ClassicGroup, &mut Step) -> T,
    ) -> Option<T> {
        let room = self.room();
        self.change(id, |group, settings| {
            let (replies, recorded_bytes) = (&mut effects.replies, group.recorded_bytes);
            let mut step = Step { group: id, now, settings, room, recorded_bytes, replies, record: None };
            let outcome = run(&mut group.live, &mut step);
            effects.records.extend(
                step.record.map(|record| Record::Group { group: group.id.clone(), value: Some(record) }),
            );
            outcome
        })
    }

    /// `None` unless the group is under the new protocol.
    pub(super) fn consumer_step<T>(
        &mut self,
        id: &str,
        now: Now,
        effects: &mut Effects<Self>,
        run: impl FnOnce(&mut ConsumerGroup, &mut consumer::Step) -> T,
    ) -> Option<T> {
        let room = self.room();
        self.change(id, |group, settings| {
            let mut step =
                consumer::Step { group: &group.id, now, settings, room, records: &mut effects.records };
            Some(run(group.consumers.as_mut()?, &mut step))
        })?
    }
}

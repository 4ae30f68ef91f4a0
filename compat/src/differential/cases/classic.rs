//! The classic group protocol.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use spool_protocol::text;

use super::Probe;

/// No member times out while the test runs.
const SESSION_MS: i32 = 1_000_000;

/// The only member of a group, in generation 1.
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
}

fn join(group: &GroupId, topic: &str) -> JoinGroupRequest {
    // Version 0 of a consumer's subscription, with one topic and no user data.
    let metadata = [&[0, 0, 0, 0, 0, 1, 0, topic.len() as u8], topic.as_bytes(), &[0xff; 4]].concat().into();
    make!(JoinGroupRequest {
        group_id: group.clone(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: SESSION_MS,
        protocol_type: text("consumer"),
        protocols: vec![make!(JoinGroupRequestProtocol { name: text("range"), metadata })],
    })
}

impl Member {
    /// It is static, with the instance id `one`, and has yet to sync.
    fn joined(probe: &mut Probe, group: &str, topic: &str) -> Self {
        let group = probe.group(group);
        let response = probe.send(5, join(&group, topic).with_group_instance_id(Some(text("one"))));
        assert_eq!((response.error_code, response.generation_id), (0, 1));
        Self { group, id: response.member_id }
    }

    pub fn stable(probe: &mut Probe, group: &str, topic: &str) -> Self {
        let member = Self::joined(probe, group, topic);
        assert_eq!(probe.send(3, member.sync()).error_code, 0);
        member
    }

    fn sync(&self) -> SyncGroupRequest {
        let share = make!(SyncGroupRequestAssignment { member_id: self.id.clone(), assignment: Bytes::from("share") });
        let (group_id, member_id) = (self.group.clone(), self.id.clone());
        make!(SyncGroupRequest { group_id, member_id, generation_id: 1, assignments: vec![share] })
    }

    fn heartbeat(&self) -> HeartbeatRequest {
        make!(HeartbeatRequest { group_id: self.group.clone(), member_id: self.id.clone(), generation_id: 1 })
    }

    pub fn leave(&self, probe: &mut Probe) {
        let request = make!(LeaveGroupRequest { group_id: self.group.clone(), member_id: self.id.clone() });
        assert_eq!(probe.send(0, request).error_code, 0);
    }
}

pub fn find_coordinator(probe: &mut Probe) {
    let (group, version) = (probe.group("g"), probe.version);
    let request = |key_type, key: &str| match version {
        4.. => make!(FindCoordinatorRequest { key_type, coordinator_keys: vec![text(key)] }),
        _ => make!(FindCoordinatorRequest { key_type, key: text(key) }),
    };
    probe.ask("group", request(0, &group));
    probe.ask("empty name", request(0, ""));
    if version >= 1 {
        probe.ask("unknown type", request(9, &group));
    }
    if version >= 4 {
        probe.ask("two groups", request(0, "").with_coordinator_keys(vec![text("a"), text("b")]));
        probe.ask("no group", FindCoordinatorRequest::default());
    }
}

pub fn join_group(probe: &mut Probe) {
    let group = probe.group("g");
    let request = || join(&group, "orders");
    probe.ask("empty group id", request().with_group_id(text("")));
    probe.ask("short session", request().with_session_timeout_ms(1));
    probe.ask("long session", request().with_session_timeout_ms(i32::MAX));
    probe.ask("stranger to a missing group", request().with_member_id(text("stranger")));
    probe.ask("no protocol", request().with_protocols(Vec::new()));
    probe.ask("no protocol type", request().with_protocol_type(text("")));

    let id = probe.ask("first try", request()).member_id;
    probe.ask("with the id", request().with_member_id(id.clone()));
    probe.ask("stranger", request().with_member_id(text("stranger")));
    probe.ask("other protocol type", request().with_protocol_type(text("connect")));
    let mut other = request();
    other.protocols[0].name = text("sticky");
    probe.ask("other protocol", other);
    probe.ask("new subscription", join(&group, "refunds").with_member_id(id));

    if probe.version >= 5 {
        let member = Member::stable(probe, "static", "orders");
        let again = join(&member.group, "orders").with_group_instance_id(Some(text("one")));
        probe.ask("static member returns", again.clone());
        probe.ask("fenced static member", again.with_member_id(member.id));
    }
}

pub fn sync_group(probe: &mut Probe) {
    let member = Member::joined(probe, "g", "orders");
    let (missing, version) = (probe.group("missing"), probe.version);
    let sync = || match version {
        5.. => member.sync().with_protocol_type(Some(text("consumer"))).with_protocol_name(Some(text("range"))),
        _ => member.sync(),
    };
    probe.ask("empty group id", sync().with_group_id(text("")));
    probe.ask("missing group", sync().with_group_id(missing));
    probe.ask("stranger", sync().with_member_id(text("stranger")));
    probe.ask("wrong generation", sync().with_generation_id(2));
    if version >= 3 {
        probe.ask("fenced", sync().with_member_id(text("stranger")).with_group_instance_id(Some(text("one"))));
    }
    if version >= 5 {
        probe.ask("other protocol", sync().with_protocol_name(Some(text("sticky"))));
    }
    probe.ask("leader", sync());
    probe.ask("again", sync().with_assignments(Vec::new()));
}

pub fn heartbeat(probe: &mut Probe) {
    let (member, missing) = (Member::joined(probe, "g", "orders"), probe.group("missing"));
    probe.ask("before the sync", member.heartbeat());
    probe.send(3, member.sync());
    probe.ask("stable", member.heartbeat());
    probe.ask("empty group id", member.heartbeat().with_group_id(text("")));
    probe.ask("missing group", member.heartbeat().with_group_id(missing));
    probe.ask("stranger", member.heartbeat().with_member_id(text("stranger")));
    probe.ask("wrong generation", member.heartbeat().with_generation_id(2));
    if probe.version >= 3 {
        let request = member.heartbeat().with_group_instance_id(Some(text("one")));
        probe.ask("fenced", request.with_member_id(text("stranger")));
    }
    member.leave(probe);
    probe.ask("after leaving", member.heartbeat());
}

pub fn leave_group(probe: &mut Probe) {
    let (member, missing, version) = (Member::stable(probe, "g", "orders"), probe.group("missing"), probe.version);
    let leave = |group: &GroupId, id: &str, instance: Option<&str>| {
        let identity = make!(MemberIdentity { member_id: text(id), group_instance_id: instance.map(text) });
        match version {
            3.. => make!(LeaveGroupRequest { group_id: group.clone(), members: vec![identity] }),
            _ => make!(LeaveGroupRequest { group_id: group.clone(), member_id: identity.member_id }),
        }
    };
    probe.ask("empty group id", leave(&text(""), &member.id, None));
    probe.ask("missing group", leave(&missing, &member.id, None));
    probe.ask("stranger", leave(&member.group, "stranger", None));
    if version >= 3 {
        probe.ask("fenced", leave(&member.group, "stranger", Some("one")));
        probe.ask("nobody", make!(LeaveGroupRequest { group_id: member.group.clone() }));
        let other = Member::stable(probe, "static", "orders");
        probe.ask("by instance id", leave(&other.group, "", Some("one")));
    }
    probe.ask("member", leave(&member.group, &member.id, None));
    probe.ask("again", leave(&member.group, &member.id, None));
}

pub fn describe_groups(probe: &mut Probe) {
    let (stable, left) = (Member::stable(probe, "stable", "orders"), Member::stable(probe, "empty", "orders"));
    left.leave(probe);
    let syncing = Member::joined(probe, "syncing", "orders");
    let modern = super::consumer::Member::joined(probe, "consumer");
    let groups = vec![stable.group, left.group, syncing.group, modern.group, probe.group("missing"), text("")];
    let request = make!(DescribeGroupsRequest { groups });
    probe.ask("each state", request.clone());
    if probe.version >= 3 {
        probe.ask("operations", request.with_include_authorized_operations(true));
    }
}

//! Who is in a group, whichever protocol it uses.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};
use serde::Serialize;
use spool_client::{Assignment, ClientError, Cluster, Route};
use spool_protocol::{decode_assignment, only, text};

#[derive(Serialize)]
pub struct Membership {
    pub state: String,
    pub protocol: &'static str,
    pub members: Vec<Member>,
}

#[derive(Serialize)]
pub struct Member {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub assignment: Assignment,
}

/// `None` if there is no such group.
pub fn membership(cluster: &mut Cluster, group: &str) -> Result<Option<Membership>, ClientError> {
    // Each request calls a group of the other protocol unknown.
    for describe in [describe_classic, describe_consumer] {
        match cluster.retry(|cluster| describe(cluster, group)) {
            Err(ClientError::Unsupported { .. }) => {}
            Err(error) if error.code() == Some(ResponseError::GroupIdNotFound) => {}
            outcome => return outcome.map(Some),
        }
    }
    Ok(None)
}

fn describe_classic(cluster: &mut Cluster, group: &str) -> Result<Membership, ClientError> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    let response = cluster.send(Route::Coordinator(group), &request)?;
    let group = only(&response.groups)?;
    ClientError::check(group.error_code, group.error_message.as_deref())?;
    // That is how versions before 6 say "unknown".
    if &group.group_state == "Dead" {
        return Err(ResponseError::GroupIdNotFound.into());
    }
    let members = group.members.iter().map(|member| {
        // Other kinds of group, such as Connect's, hand out something else than partitions.
        let decoded = decode_assignment(member.member_assignment.clone()).ok();
        let topics = decoded.filter(|_| &group.protocol_type == "consumer").unwrap_or_default().assigned_partitions;
        Member {
            id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            assignment: topics.into_iter().map(|owned| (owned.topic.to_string(), owned.partitions)).collect(),
        }
    });
    Ok(Membership { state: group.group_state.to_string(), protocol: "classic", members: members.collect() })
}

fn describe_consumer(cluster: &mut Cluster, group: &str) -> Result<Membership, ClientError> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    let response = cluster.send(Route::Coordinator(group), &request)?;
    let group = only(&response.groups)?;
    ClientError::check(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| Member {
        id: member.member_id.to_string(),
        client_id: member.client_id.to_string(),
        host: host(&member.client_host),
        assignment: (member.assignment.topic_partitions.iter())
            .map(|owned| (owned.topic_name.to_string(), owned.partitions.clone()))
            .collect(),
    });
    Ok(Membership { state: group.group_state.to_string(), protocol: "consumer", members: members.collect() })
}

/// Brokers print an address as Java does, behind a slash.
fn host(client_host: &str) -> String {
    client_host.trim_start_matches('/').to_owned()
}

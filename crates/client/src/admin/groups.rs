//! Consumer groups, of the classic protocol and of KIP-848.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};
use serde::Serialize;
use spool_protocol::{decode_assignment, only, text};

use crate::cluster::{Cluster, Route};
use crate::error::ClientError;

/// The partitions that a member owns, by topic.
pub type Assignment = BTreeMap<String, Vec<i32>>;

#[derive(Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupListing {
    pub name: String,
    pub state: String,
    pub protocol: String,
}

#[derive(Debug, Serialize)]
pub struct GroupDescription {
    pub state: String,
    pub protocol: &'static str,
    pub members: Vec<MemberDescription>,
}

#[derive(Debug, Serialize)]
pub struct MemberDescription {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub assignment: Assignment,
}

impl Cluster {
    /// Every group, by name. Each broker lists only the groups that it coordinates, so all are asked.
    pub fn list_groups(&mut self) -> Result<Vec<GroupListing>, ClientError> {
        self.retry(|cluster| {
            let mut groups = Vec::new();
            for broker in cluster.brokers().clone().into_keys() {
                let response = cluster.send(Route::Broker(broker), &ListGroupsRequest::default())?;
                ClientError::check(response.error_code, None)?;
                groups.extend(response.groups.iter().map(|group| GroupListing {
                    name: group.group_id.to_string(),
                    state: group.group_state.to_string(),
                    protocol: if group.group_type.is_empty() {
                        "classic".into()
                    } else {
                        group.group_type.to_lowercase()
                    },
                }));
            }
            groups.sort();
            Ok(groups)
        })
    }

    /// `None` if there is no such group.
    pub fn describe_group(&mut self, group: &str) -> Result<Option<GroupDescription>, ClientError> {
        // Each of the two requests answers GROUP_ID_NOT_FOUND for a group of the other protocol.
        for describe in [describe_classic, describe_consumer] {
            match self.retry(|cluster| describe(cluster, group)) {
                Err(ClientError::Unsupported { .. }) => {}
                Err(error) if error.code() == Some(ResponseError::GroupIdNotFound) => {}
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    /// Asks once to delete a group that has no members, with its committed offsets.
    pub fn delete_group(&mut self, group: &str) -> Result<(), ClientError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
        ClientError::check(only(&self.send(Route::Coordinator(group), &request)?.results)?.error_code, None)
    }
}

fn describe_classic(cluster: &mut Cluster, group: &str) -> Result<GroupDescription, ClientError> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    let response = cluster.send(Route::Coordinator(group), &request)?;
    let group = only(&response.groups)?;
    ClientError::check(group.error_code, group.error_message.as_deref())?;
    // Before version 6, a group that does not exist is described as dead.
    if &group.group_state == "Dead" {
        return Err(ResponseError::GroupIdNotFound.into());
    }
    let members = group.members.iter().map(|member| {
        // Other kinds of group, such as Connect's, assign something other than partitions.
        let decoded = decode_assignment(member.member_assignment.clone()).ok();
        let topics = decoded.filter(|_| &group.protocol_type == "consumer").unwrap_or_default().assigned_partitions;
        MemberDescription {
            id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            assignment: topics.into_iter().map(|owned| (owned.topic.to_string(), owned.partitions)).collect(),
        }
    });
    Ok(GroupDescription { state: group.group_state.to_string(), protocol: "classic", members: members.collect() })
}

fn describe_consumer(cluster: &mut Cluster, group: &str) -> Result<GroupDescription, ClientError> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    let response = cluster.send(Route::Coordinator(group), &request)?;
    let group = only(&response.groups)?;
    ClientError::check(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| MemberDescription {
        id: member.member_id.to_string(),
        client_id: member.client_id.to_string(),
        host: host(&member.client_host),
        assignment: (member.assignment.topic_partitions.iter())
            .map(|owned| (owned.topic_name.to_string(), owned.partitions.clone()))
            .collect(),
    });
    Ok(GroupDescription { state: group.group_state.to_string(), protocol: "consumer", members: members.collect() })
}

/// Brokers print an address as Java does, behind a slash.
fn host(client_host: &str) -> String {
    client_host.trim_start_matches('/').to_owned()
}

//! What to do about an error.

use anyhow::{Error, anyhow};
use kafka_protocol::ResponseError;
use spool_client::ClientError;

/// Adds a line of advice to the errors that have a usual fix.
pub fn add_to(error: Error) -> Error {
    match error.downcast_ref().and_then(advice) {
        Some(advice) => anyhow!("{error:#}\n{advice}"),
        None => error,
    }
}

fn advice(error: &ClientError) -> Option<&'static str> {
    Some(match error {
        ClientError::Connect { .. } => {
            "Start a broker with `spool serve`, or name a running one with --brokers HOST:PORT. \
             If you did not give this address, check the broker's advertised.listeners."
        }
        ClientError::TimedOut { .. } => "Check that this is a broker's port, or allow more time with --timeout.",
        ClientError::NotKafka { .. } | ClientError::Disconnected { .. } => {
            "If the listener uses TLS or SASL, give --command-config, or --tls-ca and --sasl-user; \
             if it does not, leave them out. The broker's log may say more."
        }
        ClientError::Tls { .. } => {
            "--tls-ca must hold the authority that signed the broker's certificate, which must list the broker's \
             host as a subject alternative name. If the broker asks for a certificate, give one with --tls-cert."
        }
        ClientError::Login { .. } => "Check the user, the password and --sasl-mechanism.",
        ClientError::UnknownTopic(_) => "See `spool topic list`, or make it with `spool topic create`.",
        ClientError::Refused { error, message } => match error {
            ResponseError::TopicAlreadyExists => "Change it with `spool topic alter`, or pass --if-not-exists.",
            // A broker's own explanation may be another, such as a clash with a similar name.
            ResponseError::InvalidTopicException if message.is_none() => {
                "A topic's name is 1 to 249 letters, digits, '.', '_' or '-'."
            }
            ResponseError::InvalidReplicationFactor => "--replication-factor cannot exceed the number of brokers.",
            ResponseError::TopicDeletionDisabled => "Start the broker with delete.topic.enable=true.",
            ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => {
                "Raise the limit with `spool topic alter TOPIC --config max.message.bytes=BYTES`."
            }
            ResponseError::TopicAuthorizationFailed
            | ResponseError::GroupAuthorizationFailed
            | ResponseError::ClusterAuthorizationFailed => {
                "No ACL allows this for your user. An administrator can grant it with `spool acl add`."
            }
            ResponseError::SecurityDisabled => {
                "Start the brokers with authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
                 and super.users."
            }
            ResponseError::NonEmptyGroup => "Stop the group's consumers first; `spool group describe` shows them.",
            ResponseError::GroupIdNotFound => "See `spool group list`.",
            ResponseError::InconsistentGroupProtocol => {
                "If it is a share group, read in it with --share-group. Otherwise its members do not assign \
                 partitions by range, as this command does, so use another group."
            }
            _ => return None,
        },
        ClientError::Unsupported { .. } => "Check that --brokers names a broker's port, not a controller's.",
        ClientError::Wire(_) | ClientError::CorruptBatch { .. } => return None,
    })
}

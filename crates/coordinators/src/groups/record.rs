//! The keys of `__consumer_offsets`. `docs/reference/groups.md` gives the layouts.

use uuid::Uuid;

use crate::codec::{Field, USUAL_BYTES, Unreadable, put_text, take, whole_key};

// The first two have Kafka's own numbers, so that lag monitors can read them. The others lie far beyond Kafka's, so
// such readers skip them. Loading goes in order of these numbers, so a group comes before its members.
const OFFSET_KEY: i16 = 1;
const KAFKA_GROUP_KEY: i16 = 2;
const CLASSIC_GROUP_KEY: i16 = 1000;
const CONSUMER_GROUP_KEY: i16 = 1001;
const CONSUMER_MEMBER_KEY: i16 = 1002;
const PRODUCER_KEY: i16 = 1003;
const PENDING_OFFSET_KEY: i16 = 1004;
const SHARE_GROUP_KEY: i16 = 1005;
const SHARE_MEMBER_KEY: i16 = 1006;
const SHARE_TOPIC_KEY: i16 = 1007;
const SHARE_PARTITION_KEY: i16 = 1008;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Key {
    Offset { group: String, topic: String, partition: i32 },
    ForKafkaTools { group: String },
    ClassicGroup { group: String },
    ConsumerGroup { group: String },
    ConsumerMember { group: String, member: String },
    Producer { producer_id: i64 },
    PendingOffset { group: String, topic: String, partition: i32, producer_id: i64 },
    ShareGroup { group: String },
    ShareMember { group: String, member: String },
    ShareTopic { group: String, topic_id: Uuid },
    SharePartition { group: String, topic_id: Uuid, partition: i32 },
}

impl Key {
    pub fn encode(&self) -> Vec<u8> {
        let fields: &[&dyn Field] = match self {
            Self::Offset { group, topic, partition } => return Self::encode_offset(group, topic, *partition),
            Self::ForKafkaTools { group } => &[&KAFKA_GROUP_KEY, group],
            Self::ClassicGroup { group } => &[&CLASSIC_GROUP_KEY, group],
            Self::ConsumerGroup { group } => &[&CONSUMER_GROUP_KEY, group],
            Self::ConsumerMember { group, member } => &[&CONSUMER_MEMBER_KEY, group, member],
            Self::Producer { producer_id } => &[&PRODUCER_KEY, producer_id],
            Self::PendingOffset { group, topic, partition, producer_id } => {
                &[&PENDING_OFFSET_KEY, group, topic, partition, producer_id]
            }
            Self::ShareGroup { group } => &[&SHARE_GROUP_KEY, group],
            Self::ShareMember { group, member } => &[&SHARE_MEMBER_KEY, group, member],
            Self::ShareTopic { group, topic_id } => &[&SHARE_TOPIC_KEY, group, topic_id],
            Self::SharePartition { group, topic_id, partition } => &[&SHARE_PARTITION_KEY, group, topic_id, partition],
        };
        let mut out = Vec::new();
        fields.iter().for_each(|field| field.put(&mut out));
        out
    }

    /// Spares a commit the copies of the names that [`Self::Offset`] would take.
    pub fn encode_offset(group: &str, topic: &str, partition: i32) -> Vec<u8> {
        let mut out = Vec::with_capacity(USUAL_BYTES);
        OFFSET_KEY.put(&mut out);
        [group, topic].into_iter().for_each(|name| put_text(name, &mut out));
        partition.put(&mut out);
        out
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Unreadable> {
        let input = &mut bytes;
        let key = match take(input)? {
            OFFSET_KEY => Self::Offset { group: take(input)?, topic: take(input)?, partition: take(input)? },
            KAFKA_GROUP_KEY => Self::ForKafkaTools { group: take(input)? },
            CLASSIC_GROUP_KEY => Self::ClassicGroup { group: take(input)? },
            CONSUMER_GROUP_KEY => Self::ConsumerGroup { group: take(input)? },
            CONSUMER_MEMBER_KEY => Self::ConsumerMember { group: take(input)?, member: take(input)? },
            PRODUCER_KEY => Self::Producer { producer_id: take(input)? },
            PENDING_OFFSET_KEY => Self::PendingOffset {
                group: take(input)?,
                topic: take(input)?,
                partition: take(input)?,
                producer_id: take(input)?,
            },
            SHARE_GROUP_KEY => Self::ShareGroup { group: take(input)? },
            SHARE_MEMBER_KEY => Self::ShareMember { group: take(input)?, member: take(input)? },
            SHARE_TOPIC_KEY => Self::ShareTopic { group: take(input)?, topic_id: take(input)? },
            SHARE_PARTITION_KEY => {
                Self::SharePartition { group: take(input)?, topic_id: take(input)?, partition: take(input)? }
            }
            other => return Err(Unreadable::KeyKind(other)),
        };
        whole_key(key, input)
    }
}

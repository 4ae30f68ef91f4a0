//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use spool_coordinators::partition_for;
use spool_coordinators::transactions::{Enrolment, ProducerIdAndEpoch};
use spool_metadata::{Operation, ResourceType};
use spool_protocol::text;

use crate::api::authorization::{Access, GROUP_DENIED, TRANSACTION_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::{offsets_topic, transactions};

const FIRST_WITH_FENCED: i16 = 2;

pub struct AddOffsetsToTxn;

impl Api for AddOffsetsToTxn {
    type Request = AddOffsetsToTxnRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    fn authorize(access: &Access, request: &mut AddOffsetsToTxnRequest) -> Verdict<AddOffsetsToTxnResponse> {
        let refusal = |code| AddOffsetsToTxnResponse::default().with_error_code(code);
        if access.denies(Operation::Write, ResourceType::TransactionalId, &request.transactional_id) {
            return Verdict::Refuse(refusal(TRANSACTION_DENIED));
        }
        refuse_if(access.denies(Operation::Read, ResourceType::Group, &request.group_id), || refusal(GROUP_DENIED))
    }

    async fn handle(cx: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
        let outcome =
            add(cx, request).await.map_err(|error| transactions::for_client(error, cx.version >= FIRST_WITH_FENCED));
        AddOffsetsToTxnResponse::default().with_error_code(code_of(&outcome))
    }
}

async fn add(cx: &Context, request: AddOffsetsToTxnRequest) -> Result<(), ResponseError> {
    // A producer sends this before it looks for the group's coordinator.
    let topic = offsets_topic(cx.replicas()).await.map_err(|_| ResponseError::CoordinatorNotAvailable)?;
    let enrolment = Enrolment {
        transactional_id: request.transactional_id.to_string(),
        producer: ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch },
        partitions: vec![(text(&topic.name), partition_for(&request.group_id, topic.partitions.len()) as i32)],
        verify_only: false,
        coordinator_epoch: -1,
    };
    transactions::enrol(cx.coordinators(), enrolment).await[0]
}

//! InitProducerId: gives an idempotent producer an id that nobody has had, and a transactional one its next epoch.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use spool_coordinators::transactions::ProducerIdAndEpoch;
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, CLUSTER_DENIED, TRANSACTION_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::transactions;

const FIRST_WITH_FENCED: i16 = 4;

pub struct InitProducerId;

impl Api for InitProducerId {
    type Request = InitProducerIdRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, request: &mut InitProducerIdRequest) -> Verdict<InitProducerIdResponse> {
        let (denied, code) = match &request.transactional_id {
            Some(id) => (access.denies(Operation::Write, ResourceType::TransactionalId, id), TRANSACTION_DENIED),
            // Whoever may write to some topic may do so idempotently (KIP-679).
            None => (
                !access.allows_on_any(Operation::Write, ResourceType::Topic)
                    && access.denies_on_cluster(Operation::IdempotentWrite),
                CLUSTER_DENIED,
            ),
        };
        refuse_if(denied, || InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1))
    }

    async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
        let (sender, timeout_ms) = (
            ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch },
            request.transaction_timeout_ms,
        );
        let producer = match request.transactional_id {
            Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
            _ if (sender.id == -1) != (sender.epoch == -1) => Err(ResponseError::InvalidRequest),
            Some(id) => {
                let recovering = (sender.id != -1).then_some(sender);
                transactions::run(cx.coordinators(), &id.clone(), move |coordinator, turn| {
                    coordinator.init(turn, &id, recovering, timeout_ms)
                })
                .await
            }
            None => cx
                .coordinators()
                .transactions
                .next_producer_id(cx.replicas())
                .await
                .map(|id| ProducerIdAndEpoch { id, epoch: 0 }),
        };
        let producer = producer.map_err(|error| transactions::for_client(error, cx.version >= FIRST_WITH_FENCED));
        let ProducerIdAndEpoch { id, epoch } = producer.unwrap_or(ProducerIdAndEpoch::NONE);
        InitProducerIdResponse::default()
            .with_error_code(code_of(&producer))
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
    }
}

//! EndTxn: answered once the outcome is stored. The markers follow.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use spool_coordinators::transactions::ProducerIdAndEpoch;
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, TRANSACTION_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::transactions;

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_WITH_NEW_EPOCH: i16 = 5;

pub struct EndTxn;

impl Api for EndTxn {
    type Request = EndTxnRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, request: &mut EndTxnRequest) -> Verdict<EndTxnResponse> {
        let denied = access.denies(Operation::Write, ResourceType::TransactionalId, &request.transactional_id);
        refuse_if(denied, || EndTxnResponse::default().with_error_code(TRANSACTION_DENIED))
    }

    async fn handle(cx: &Context, request: EndTxnRequest) -> EndTxnResponse {
        let sender = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
        let (id, commit, raise_epoch) =
            (request.transactional_id.clone(), request.committed, cx.version >= FIRST_WITH_NEW_EPOCH);
        let next = transactions::run(cx.coordinators(), &request.transactional_id, move |coordinator, turn| {
            coordinator.end(turn, &id, sender, commit, raise_epoch)
        });
        let next = next.await.map_err(|error| transactions::for_client(error, cx.version >= FIRST_WITH_FENCED));
        let ProducerIdAndEpoch { id, epoch } = next.ok().filter(|_| raise_epoch).unwrap_or(ProducerIdAndEpoch::NONE);
        EndTxnResponse::default().with_error_code(code_of(&next)).with_producer_id(id.into()).with_producer_epoch(epoch)
    }
}

//! UnregisterBroker: forgets a broker that has left for good.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::Context;
use super::admin::status;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=0;

pub(super) async fn handle(cx: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let node_id = request.broker_id.0;
    let outcome = cx.controller().change(move |draft| draft.unregister_broker(node_id)).await;
    let (code, message) = status(&outcome.and_then(|outcome| outcome));
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

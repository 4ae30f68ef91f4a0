//! SaslHandshake outside a login. During a login, `spool_auth`'s `ServerLogin` handles the request.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::api::authorization::{Access, Verdict};
use crate::api::{Api, Context};

pub struct SaslHandshake;

impl Api for SaslHandshake {
    type Request = SaslHandshakeRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    /// Always allowed, since clients send this request before they are authenticated.
    fn authorize(_: &Access, _: &mut SaslHandshakeRequest) -> Verdict<SaslHandshakeResponse> {
        Verdict::Pass
    }

    async fn handle(_: &Context, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
    }
}

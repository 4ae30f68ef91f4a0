//! SaslAuthenticate outside a login. During a login, `spool_auth`'s `ServerLogin` handles the request.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use spool_protocol::text;

use crate::api::authorization::{Access, Verdict};
use crate::api::{Api, Context};

pub struct SaslAuthenticate;

impl Api for SaslAuthenticate {
    type Request = SaslAuthenticateRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    /// Always allowed, since clients send this request before they are authenticated.
    fn authorize(_: &Access, _: &mut SaslAuthenticateRequest) -> Verdict<SaslAuthenticateResponse> {
        Verdict::Pass
    }

    async fn handle(_: &Context, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::IllegalSaslState.code())
            .with_error_message(Some(text("The connection has logged in already, or its listener does not use SASL.")))
    }
}

//! DescribeUserScramCredentials: which mechanisms each user has, and nothing secret.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};
use kafka_protocol::protocol::StrBytes;
use spool_auth::Credential;
use spool_metadata::{Operation, Refusal};
use spool_protocol::text;

use crate::api::authorization::{Access, Verdict, denied, refuse_if};
use crate::api::common::{distinct, status};
use crate::api::{Api, Context};

pub struct DescribeUserScramCredentials;

impl Api for DescribeUserScramCredentials {
    type Request = DescribeUserScramCredentialsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(
        access: &Access,
        request: &mut DescribeUserScramCredentialsRequest,
    ) -> Verdict<DescribeUserScramCredentialsResponse> {
        refuse_if(access.denies_on_cluster(Operation::Describe), || {
            let users = request.users.iter().flatten();
            let results = users.map(|user| denied!(DescribeUserScramCredentialsResult).with_user(user.name.clone()));
            denied!(DescribeUserScramCredentialsResponse).with_results(results.collect())
        })
    }

    async fn handle(
        cx: &Context,
        request: DescribeUserScramCredentialsRequest,
    ) -> DescribeUserScramCredentialsResponse {
        let image = cx.image();
        let mut names: Vec<StrBytes> = request.users.into_iter().flatten().map(|user| user.name).collect();
        if names.is_empty() {
            names = image.credentials().users().map(text).collect();
        }
        let results = distinct(names, StrBytes::clone, "").into_iter().map(|(name, once)| {
            let outcome = match (once, image.credentials().of(&name)) {
                (Err(_), _) => {
                    Err(Refusal::new(ResponseError::DuplicateResource, "The request names this user twice."))
                }
                (_, []) => Err(Refusal::new(ResponseError::ResourceNotFound, "The user has no SCRAM credential.")),
                (_, credentials) => Ok(credentials.iter().map(describe).collect()),
            };
            let (code, message) = status(&outcome);
            DescribeUserScramCredentialsResult::default()
                .with_user(name)
                .with_error_code(code)
                .with_error_message(message)
                .with_credential_infos(outcome.unwrap_or_default())
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn describe(credential: &Credential) -> CredentialInfo {
    CredentialInfo::default().with_mechanism(credential.mechanism).with_iterations(credential.iterations as i32)
}

//! Gates of the APIs for settings.

use kafka_protocol::messages::*;
use spool_metadata::{Operation, ResourceType};
use spool_protocol::codes::resource::{GROUP, TOPIC};

use super::{Access, CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, Verdict, append, message, sift};

fn denial(access: &Access, operation: Operation, kind: i8, name: &str) -> Option<i16> {
    match kind {
        TOPIC => access.denies(operation, ResourceType::Topic, name).then_some(TOPIC_DENIED),
        GROUP => access.denies(operation, ResourceType::Group, name).then_some(GROUP_DENIED),
        _ => access.denies_on_cluster(operation).then_some(CLUSTER_DENIED),
    }
}

/// The three APIs have the same fields in different types.
macro_rules! config_gates {
    ($($name:ident: $operation:ident, $request:ty => $response:ty, $list:ident: $result:ty;)*) => {$(
        pub(super) fn $name(access: &Access, request: &mut $request) -> Verdict<$response> {
            let refusals = sift(&mut request.resources, |asked| {
                let code = denial(access, Operation::$operation, asked.resource_type, &asked.resource_name)?;
                let result = <$result>::default().with_error_code(code).with_error_message(message(code));
                Some(result.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name.clone()))
            });
            append(refusals, |response| &mut response.$list)
        }
    )*};
}

config_gates! {
    describe: DescribeConfigs, DescribeConfigsRequest => DescribeConfigsResponse,
        results: describe_configs_response::DescribeConfigsResult;
    alter: AlterConfigs, AlterConfigsRequest => AlterConfigsResponse,
        responses: alter_configs_response::AlterConfigsResourceResponse;
    alter_incrementally: AlterConfigs, IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
        responses: incremental_alter_configs_response::AlterConfigsResourceResponse;
}

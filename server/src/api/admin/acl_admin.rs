//! What the handlers for ACLs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::protocol::StrBytes;
use spool_metadata::{AclFilter, PatternFilter, Refusal};
use spool_protocol::codes::acl_filter::{ANY, MATCH};

use crate::api::Context;
use crate::api::common::invalid_request;

/// As in Kafka. It bounds the time that one request takes on the controller.
const MAX_CHANGES: usize = 10_000;

/// Checks that apply to the request as a whole. `items` is the number of ACLs or filters in it.
pub(super) fn admit(cx: &Context, items: usize) -> Result<(), Refusal> {
    if !cx.settings().access.acls_enabled {
        Err(Refusal::new(ResponseError::SecurityDisabled, "No Authorizer is configured on the broker"))
    } else if items > MAX_CHANGES {
        Err(invalid_request(format!("One request may name at most {MAX_CHANGES} ACLs or filters.")))
    } else {
        Ok(())
    }
}

pub(super) fn filter(wire: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    fn unless_any<T: TryFrom<i8, Error = Refusal>>(code: i8) -> Result<Option<T>, Refusal> {
        (code != ANY).then(|| code.try_into()).transpose()
    }
    let owned = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    Ok(AclFilter {
        resource_type: unless_any(wire.resource_type_filter)?,
        pattern: match wire.pattern_type_filter {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(code.try_into()?),
        },
        name: owned(&wire.resource_name_filter),
        principal: owned(&wire.principal_filter),
        host: owned(&wire.host_filter),
        operation: unless_any(wire.operation)?,
        permission: unless_any(wire.permission_type)?,
    })
}

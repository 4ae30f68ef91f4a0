//! Authorization for fetch sessions. Incremental requests omit their topics, so `authorize` cannot check them.

use std::sync::Arc;

use spool_metadata::{Acls, Operation, ResourceType};

use super::Access;
use crate::api::Context;

/// Remembers the decision for each of a session's topics until the ACLs change.
#[derive(Default)]
pub struct FetchPermits {
    basis: Option<(Arc<Acls>, bool)>,
    denied: Vec<Option<bool>>,
}

impl FetchPermits {
    /// Whether reading the topic is denied. `number` is the topic's index in the session.
    pub fn deny(&mut self, cx: &Context, as_replica: bool, number: usize, name: &str) -> bool {
        if !cx.settings().access.acls_enabled {
            return false;
        }
        cx.replicas().with_image(|image| {
            if !self.basis.as_ref().is_some_and(|(acls, role)| Arc::ptr_eq(acls, &image.acls) && *role == as_replica) {
                *self = Self { basis: Some((image.acls.clone(), as_replica)), denied: Vec::new() };
            }
        });
        self.denied.resize(self.denied.len().max(number + 1), None);
        *self.denied[number].get_or_insert_with(|| match Access::of(cx) {
            None => false,
            Some(access) if as_replica => access.denies_on_cluster(Operation::ClusterAction),
            Some(access) => access.denies(Operation::Read, ResourceType::Topic, name),
        })
    }
}

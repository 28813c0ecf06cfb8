//! The one place where public messages, stored messages and the model's values become each other.
//!
//! Every message is taken apart field by field. So a new field of `v1` does not compile until it is
//! either left out here, or given a stored field. A new stored field needs a feature level, in
//! `level.rs` of `triply-state`: an older replica would drop it, and differ from the others.

use std::collections::BTreeMap;

use bytes::Bytes;
use triply_model as model;
use triply_model::limits::{self, REMARK_BYTES};

use crate::{store, v1};

/// As `Into`, but it also reaches into options, lists and maps.
trait Convert<T> {
    fn convert(self) -> T;
}

macro_rules! unchanged {
    ($($scalar:ty),*) => {$(
        impl Convert<Self> for $scalar {
            #[inline]
            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

unchanged!(bool, i32, i64, u32, u64, String, Bytes);

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(A::convert)
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(A::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<BTreeMap<String, B>> for BTreeMap<String, A> {
    fn convert(self) -> BTreeMap<String, B> {
        self.into_iter().map(|(key, value)| (key, value.convert())).collect()
    }
}

/// Converts one way, from a value or from a reference to one.
macro_rules! one_way {
    ($from:ty => $to:ty, |$parts:pat_param| $built:expr) => {
        impl From<$from> for $to {
            #[inline]
            fn from($parts: $from) -> Self {
                $built
            }
        }

        impl From<&$from> for $to {
            #[inline]
            fn from(value: &$from) -> Self {
                Clone::clone(value).into()
            }
        }

        impl Convert<$to> for $from {
            #[inline]
            fn convert(self) -> $to {
                self.into()
            }
        }
    };
}

/// Converts both ways between two structs that have exactly these fields.
macro_rules! same_fields {
    ($a:ident::$one:ident, $b:ident::$other:ident { $($field:ident),* }) => {
        one_way!($a::$one => $b::$other, |$a::$one { $($field),* }| Self {
            $($field: $field.convert()),*
        });
        one_way!($b::$other => $a::$one, |$b::$other { $($field),* }| Self {
            $($field: $field.convert()),*
        });
    };
}

macro_rules! ids {
    ($($id:ident $fields:tt)*) => {$(
        same_fields!(v1::$id, store::$id $fields);
        same_fields!(v1::$id, model::$id $fields);
        same_fields!(store::$id, model::$id $fields);
    )*};
}

ids! {
    ApplicationId { cluster_timestamp, sequence }
    AttemptId { application, number }
    ContainerId { attempt, number }
    NodeId { host, port }
}

macro_rules! stored_whole {
    ($($message:ident $fields:tt)*) => {$(same_fields!(v1::$message, store::$message $fields);)*};
}

stored_whole! {
    NewApplicationRequest {}
    SubmitApplicationRequest { id, submission, launch }
    Submission {
        name, kind, queue, priority, tags, unmanaged, master_size, partition, master_partition,
        max_attempts, failure_window_ms, keep_containers, lifetime_ms, gang, log_patterns, keep_tokens, fail_if_refused,
        master_locations
    }
    Gang { count, size }
    LogPatterns { include, exclude, rolled_include, rolled_exclude, policy, policy_parameters }
    DrainTimeout { ms }
    KillApplicationRequest { id, reason }
    UpdateApplicationRequest { id, queue, priority }
    MasterEndpoint { host, rpc_port, tracking_url }
    ApplicationCounts { accepted, running, finished, failed, killed }
    UpdateNodeRequest { id, mode, partition, capacity }
    ApplyQueuesRequest { config, expected_revision, dry_run }
    RegisterMasterRequest { endpoint, stock, placements }
    Ask { priority, request_id, size, count, location, strict, partition, gang, placement }
    FinishMasterRequest { final_status, diagnostics, tracking_url }
    QueueConfig {
        policy, queues, count_vcores, rules, preemption, node_delay_ms, rack_delay_ms, max_priority,
        max_running_per_user, max_running_by_user, pack,
        reject_unplaceable, resource_units
    }
    QueueSpec { path, settings, template }
    QueueSettings {
        stopped, share, label_shares, labels, default_label, ordering, priority,
        user_limit_factor_ppm, minimum_user_limit_ppm, user_weights_ppm, master_share_ppm,
        max_applications, max_applications_per_user, max_running, max_allocation, default_priority,
        max_lifetime_ms, default_lifetime_ms, submit, administer, preemptable, guarantee_timeout_ms,
        fair_share_timeout_ms, fair_share_threshold_ppm,
        preemptable_within
    }
    QueueShare { guaranteed, maximum, weight_ppm }
    Amount { absolute, resource_ppm, ppm }
    LabelAccess { all, names }
    PlacementRule { users, groups, applications, queue, create, create_parent, fallback }
    PreemptionSettings { grace_ms, tolerance_ppm, utilization_threshold_ppm, within_leaves }
    LeafPreemption { threshold_ppm, limit_ppm, priority_first }
    PlacementSpec { tags, constraint }
    Constraint { cardinalities, attributes, alternatives }
    Cardinality { tags, namespace, by_rack, min, max }
    AttributeTest { name, values, negated }
    Alternatives { any }
    Attributes { values }
    NodeLabel { node, label }
    ChangeLabelsRequest { add, remove, nodes, known_nodes_only }
    ChangeAttributesRequest { operation, hosts, known_nodes_only }
    Resize { id, version, size }
    NodeSpec {
        api_address, http_address, rack, capacity, version, record_id, partition, log_archive
    }
    FinishedContainer { id, exit }
    LogUpload { application, succeeded }
    Resources { memory_mb, vcores, named }
    Acl { everyone, users, groups }
    AccessRules { auth_to_local, keep_unmapped_principals, proxy_users, service_acls }
    Audience { users, groups, hosts }
    ServiceAcl { allowed, blocked }
    Caller {
        name, groups, role, attempt, key_id, address, stamp, method, full_name, real_user, job,
        issued_ms
    }
    RequestStamp { id, writes_seen, sequence }
    MasterKey { id, secret }
    Launch {
        commands, environment, resources, credentials, service_data, view_acl, modify_acl, retry
    }
    RetryPolicy { exit_codes, max_retries, interval_ms, window_ms }
    LocalResource { source, kind, visibility, modified_ms, size, pattern }
}

same_fields!(
    v1::ClusterSettings,
    store::Settings {
        minimum_allocation,
        maximum_allocation,
        default_attempts,
        max_attempts,
        max_live_applications,
        finished_applications,
        administrators,
        access_rules,
        node_expiry_ms,
        master_expiry_ms,
        stock_expiry_ms,
        grant_expiry_ms,
        key_roll_ms,
        unhealthy_grace_ms
    }
);

one_way!(v1::AllocateRequest => store::AllocateRequest, |request| {
    let v1::AllocateRequest {
        cursor,
        sequence,
        asks,
        releases,
        blacklist_additions,
        blacklist_removals,
        resizes,
        // Only the leader keeps this, and only the replica that holds the call needs that.
        progress: _,
        wait_ms: _,
    } = request;
    let (asks, releases, resizes) = (asks.convert(), releases.convert(), resizes.convert());
    Self { cursor, sequence, asks, releases, blacklist_additions, blacklist_removals, resizes }
});

one_way!(v1::local_resource::Source => store::local_resource::Source, |source| match source {
    v1::local_resource::Source::Url(url) => Self::Url(url),
    v1::local_resource::Source::Content(content) => Self::Content(content),
});
one_way!(store::local_resource::Source => v1::local_resource::Source, |source| match source {
    store::local_resource::Source::Url(url) => Self::Url(url),
    store::local_resource::Source::Content(content) => Self::Content(content),
});

one_way!(v1::Exit => store::Exit, |v1::Exit { status, diagnostics }| {
    Self { status, diagnostics, reason: None }
});
one_way!(store::Exit => model::Exit, |store::Exit { status, diagnostics, reason }| {
    Self { status, reason: store::Reason::join(diagnostics, reason) }
});
one_way!(model::Exit => store::Exit, |model::Exit { status, reason }| {
    let (diagnostics, reason) = store::Reason::split(reason);
    Self { status, diagnostics, reason }
});
one_way!(model::Exit => v1::Exit, |model::Exit { status, reason }| {
    let mut diagnostics = match reason {
        model::Reason::Text(text) => text,
        reason => reason.to_string(),
    };
    limits::cut(&mut diagnostics, REMARK_BYTES);
    Self { status, diagnostics }
});
one_way!(store::Exit => v1::Exit, |exit| model::Exit::from(exit).into());

macro_rules! resources {
    ($($package:ident),*) => {$(
        one_way!(model::Resources => $package::Resources, |size| {
            let mut named = BTreeMap::new();
            named.extend(size.named().map(|(name, amount)| (name.to_owned(), amount)));
            Self { memory_mb: size.memory_mb, vcores: size.vcores, named }
        });

        impl From<&$package::Resources> for model::Resources {
            #[inline]
            fn from($package::Resources { memory_mb, vcores, named }: &$package::Resources) -> Self {
                let size = Self::new(*memory_mb, *vcores);
                if named.is_empty() {
                    return size;
                }
                size.with_named(named.iter().map(|(name, amount)| (name.as_str(), *amount)))
            }
        }

        impl From<$package::Resources> for model::Resources {
            #[inline]
            fn from(size: $package::Resources) -> Self {
                Self::from(&size)
            }
        }
    )*};
}

resources!(v1, store);

/// Converts both ways between two enums that have exactly these variants. A message holds an enum
/// as its number, which is copied, so the numbers must agree too.
macro_rules! same_variants {
    ($a:ident, $b:ident: $($name:ident { $($variant:ident),* })*) => {$(
        one_way!($a::$name => $b::$name, |value| match value {
            $($a::$name::$variant => Self::$variant),*
        });
        one_way!($b::$name => $a::$name, |value| match value {
            $($b::$name::$variant => Self::$variant),*
        });
        const _: () = { $(assert!($a::$name::$variant as i32 == $b::$name::$variant as i32);)* };
    )*};
}

same_variants! { v1, store:
    ApplicationState { Accepted, Running, Finished, Failed, Killed }
    AttemptState { Scheduled, Allocated, Launched, Running, Finishing, Finished, Failed, Killed }
    AttributeChange { Replace, Add, Remove }
    NodeMode { Serve, Drain, Evict }
    Signal { ThreadDump, Terminate, Kill }
    SchedulingPolicy { Capacity, Fair, Fifo }
    QueueOrdering { Unspecified, Fifo, Fair, Drf }
    PlacementFallback { Skip, Reject, DefaultQueue }
    Role { User, Admin, Node, Replica, Master }
    FinalStatus { Undefined, Succeeded, Failed, Killed, Ended }
    LogAggregation { Disabled, NotStart, Running, Succeeded, Failed }
}

use store::local_resource as stored_file;
use v1::local_resource as public_file;

same_variants! { public_file, stored_file:
    Kind { File, Archive, Pattern }
    Visibility { Application, Private, Public }
}

same_variants! { v1, model:
    NodeState { Running, Unhealthy, Decommissioning, Decommissioned, Lost, Shutdown }
    ContainerState { Allocated, Running, Stopping, Complete }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn nothing_that_is_stored_imports_the_public_api() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto/triply/store");
        let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        // That one describes a call between replicas.
        let stored: Vec<_> = files.filter(|path| !path.ends_with("leader.proto")).collect();
        assert!(!stored.is_empty());
        for path in stored {
            let text = fs::read_to_string(&path).unwrap();
            assert!(!text.contains("triply/v1") && !text.contains("leader.proto"), "{path:?}");
        }
    }

    /// `apply` once counted in `v1::Resources`, and old logs must replay to the same sums.
    #[test]
    fn the_model_counts_resources_as_the_public_message_does() {
        let many: Vec<_> = (0..100).map(|at| (format!("r{at}"), at)).collect();
        let few = |named: &[(&str, u64)]| -> Vec<_> {
            named.iter().map(|(name, amount)| ((*name).to_owned(), *amount)).collect()
        };
        let odd = few(&[("memory-mb", 9), ("r7", 0), ("vcores", 1)]);
        let lists = [few(&[]), few(&[("gpu", 2)]), few(&[("a", 1), ("gpu", u64::MAX)]), odd, many];
        let sizes = lists.map(|named| v1::Resources {
            memory_mb: 512 + named.len() as u64,
            vcores: 2,
            named: named.into_iter().collect(),
        });
        for (one, other) in sizes.iter().flat_map(|one| sizes.iter().map(move |other| (one, other)))
        {
            let (ours, theirs) = (model::Resources::from(one), model::Resources::from(other));
            assert_eq!(v1::Resources::from(&ours), *one);
            assert_eq!(v1::Resources::from(&ours + &theirs), one + other);
            assert_eq!(v1::Resources::from(&ours - &theirs), one - other);
            assert_eq!(ours.fits_in(&theirs, true), one.fits_in(other, true));
            assert_eq!(ours.cmp(&theirs), one.cmp(other));
        }
    }
}

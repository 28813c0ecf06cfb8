//! The limits on what a command may carry, which the leader checks before it logs one.
//!
//! A command that `apply` refuses has already cost every replica its size, in the log. These checks
//! need no state, and `apply` does not rely on them, so they can change without a feature level.
//! The two that `apply` shares say so.

use prost::Message;
use triply_model::Resources;
use triply_model::limits::{DIAGNOSTICS_BYTES, REMARK_BYTES};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    self, AllocateRequest, Attributes, Caller, ChangeAttributesRequest, ChangeLabelsRequest,
    NodeNews, Settings, StoredHostLists, SubmitApplicationRequest, UpdateNodeRequest,
};

use crate::constraint::check_nesting;
use crate::labels::{HOST_PREFIX, NODE_PREFIX};
use crate::{Cluster, Rejection};

/// A host, a rack, a label, a tag, an application's type, or the name of a resource.
const NAME_BYTES: usize = 255;
/// An application's name, which some frameworks fill with a whole query, and a queue's path.
const LONG_NAME_BYTES: usize = 4 << 10;
const TAGS: usize = 100;
const NAMED_RESOURCES: usize = 64;
/// A user's name and groups.
const CALLER_BYTES: usize = 256 << 10;
const SETTINGS_BYTES: usize = 64 << 10;
const HOST_LISTS_BYTES: usize = 4 << 20;
/// Of any one resource on one node, so that the cluster's sums stay exact.
const AMOUNT: usize = 1 << 40;

/// Refuses a command that is too large, or is wrong whatever the state.
pub fn check(command: &Kind) -> Result<(), Rejection> {
    match command {
        Kind::Submit(submit) => {
            check_caller(&submit.caller)?;
            check_submission(&submit.request)
        }
        Kind::Kill(kill) => {
            check_caller(&kill.caller)?;
            check_text("in bytes, the reason", &kill.request.reason, REMARK_BYTES)
        }
        Kind::Signal(signal) => check_caller(&signal.caller),
        Kind::Update(update) => {
            check_caller(&update.caller)?;
            let queue = update.request.queue.as_deref().unwrap_or_default();
            check_text("in bytes, the queue's name", queue, LONG_NAME_BYTES)
        }
        Kind::SetDeadline(request) => check_caller(&request.caller),
        Kind::FailAttempt(request) => check_caller(&request.caller),
        Kind::SetTrackingUrl(request) => {
            check_text("in bytes, the tracking URL", &request.url, REMARK_BYTES)
        }
        Kind::Register(register) => {
            register.request.placements.iter().try_for_each(check_nesting)?;
            let (what, size) = ("in bytes, the registration", register.request.encoded_len());
            Rejection::unless_within(what, size, SETTINGS_BYTES, "use fewer constraints")?;
            let size = register.request.endpoint.encoded_len();
            let what = "in bytes, the master's host and URL";
            Rejection::unless_within(what, size, REMARK_BYTES, "shorten them")
        }
        Kind::Allocate(allocate) => check_allocate(&allocate.request),
        Kind::Finish(finish) => {
            check_text("in bytes, the tracking URL", &finish.request.tracking_url, REMARK_BYTES)?;
            check_text("in bytes, the diagnostics", &finish.request.diagnostics, DIAGNOSTICS_BYTES)
        }
        Kind::NodeNews(news) => check_news(news),
        Kind::UpdateNode(request) => {
            check_text("in bytes, the node's host", &request.id.host, NAME_BYTES)?;
            request.capacity.iter().try_for_each(check_resources)?;
            check_node_update(request)
        }
        Kind::ChangeLabels(request) => check_labels(request),
        Kind::ChangeAttributes(request) => check_host_attributes(request),
        Kind::ApplySettings(request) => check_settings(&request.settings),
        Kind::Revoke(request) => check_text("in bytes, the name", &request.name, NAME_BYTES),
        Kind::TrustHost(request) => check_host(&request.host),
        Kind::ForgetNode(request) => check_text("in bytes, the host", &request.id.host, NAME_BYTES),
        Kind::SetHostLists(request) => check_host_lists(&request.lists),
        // The call that applies queues checks them, with limits of their own.
        Kind::ApplyQueues(_) => Ok(()),
        // The leader writes these itself.
        Kind::Begin(_)
        | Kind::CreateCluster(_)
        | Kind::Configure(_)
        | Kind::RaiseFeatureLevel(_)
        | Kind::IntroduceKey(_)
        | Kind::ActivateKey(_)
        | Kind::ChangeToken(_)
        | Kind::NewApplication(_)
        | Kind::Leadership(_)
        | Kind::RaftChange(_)
        | Kind::ReplaceTokens(_)
        | Kind::ReleaseTokens(_)
        | Kind::Plan(_)
        | Kind::Expire(_)
        | Kind::ForgetNodes(_) => Ok(()),
    }
}

pub fn check_settings(settings: &Settings) -> Result<(), Rejection> {
    let (what, remedy) = ("in bytes, `[cluster]`", "name groups of administrators, not each one");
    Rejection::unless_within(what, settings.encoded_len(), SETTINGS_BYTES, remedy)?;
    let counts = [
        ("default_attempts", settings.default_attempts),
        ("max_attempts", settings.max_attempts),
        ("max_live_applications", settings.max_live_applications),
        ("finished_applications", settings.finished_applications),
    ];
    if let Some((key, _)) = counts.iter().find(|(_, count)| *count == 0) {
        return Err(Rejection::Malformed(format!("`cluster.{key}` is 0; it must be at least 1")));
    }
    let times = [
        ("node_expiry", settings.node_expiry_ms),
        ("master_expiry", settings.master_expiry_ms),
        ("stock_expiry", settings.stock_expiry_ms),
        ("grant_expiry", settings.grant_expiry_ms),
        ("unhealthy_grace", settings.unhealthy_grace_ms),
        ("key_roll", settings.key_roll_ms),
    ];
    if let Some((key, ms)) = times.iter().find(|(_, ms)| *ms < 1000) {
        return Err(Rejection::Malformed(format!(
            "`cluster.{key}` is {ms}ms; it must be at least 1s"
        )));
    }
    let minimum = Resources::from(&settings.minimum_allocation);
    match settings.maximum_allocation.as_ref().map(Resources::from) {
        Some(maximum) if !minimum.fits_in(&maximum, true) => Err(Rejection::Malformed(format!(
            "`cluster.maximum_allocation` is {maximum}; it must be at least the minimum, {minimum}"
        ))),
        _ => Ok(()),
    }
}

pub fn check_host_lists(lists: &StoredHostLists) -> Result<(), Rejection> {
    let (what, remedy) = ("in bytes, the include and exclude files", "remove hosts that are gone");
    Rejection::unless_within(what, lists.encoded_len(), HOST_LISTS_BYTES, remedy)?;
    let mut entries = lists.included.iter().chain(&lists.excluded);
    entries.try_for_each(|entry| check_text("in bytes, a listed host", entry, NAME_BYTES))
}

/// Refuses a node's host that could be taken for an option, or for several words.
pub fn check_host(host: &str) -> Result<(), Rejection> {
    check_text("in bytes, the node's host", host, NAME_BYTES)?;
    let is_odd = |c: char| c.is_whitespace() || c.is_control();
    if host.is_empty() || host.starts_with('-') || host.contains(is_odd) {
        return Err(Rejection::Malformed(format!(
            "{host:?} is not a host name or an address; set the node's `host`"
        )));
    }
    Ok(())
}

pub fn check_rack(rack: &str) -> Result<(), Rejection> {
    check_text("in bytes, the node's rack", rack, NAME_BYTES)
}

/// `apply` shares this check.
pub(crate) fn check_node_update(request: &UpdateNodeRequest) -> Result<(), Rejection> {
    request.capacity.iter().try_for_each(check_capacity)?;
    check_label(request.partition.as_deref().unwrap_or_default())
}

fn check_labels(request: &ChangeLabelsRequest) -> Result<(), Rejection> {
    let (what, size) = ("in bytes, the change of labels", request.encoded_len());
    Rejection::unless_within(what, size, HOST_LISTS_BYTES, "split it")?;
    for label in request.add.keys().chain(&request.remove) {
        check_label(label)?;
        if !label.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            let problem = format!("the label {label:?} must start with a letter or a digit");
            return Err(Rejection::Malformed(problem));
        }
    }
    request
        .nodes
        .iter()
        .try_for_each(|each| check_host(&each.node.host).and(check_label(&each.label)))
}

fn check_host_attributes(request: &ChangeAttributesRequest) -> Result<(), Rejection> {
    let (what, size) = ("in bytes, the change of attributes", request.encoded_len());
    Rejection::unless_within(what, size, HOST_LISTS_BYTES, "split it")?;
    let mut hosts = request.hosts.iter();
    hosts.try_for_each(|(host, all)| check_host(host).and(check_attributes(all, HOST_PREFIX)))
}

/// Names and values are as Hadoop's `NodeLabelUtil` wants them.
fn check_attributes(attributes: &Attributes, prefix: &str) -> Result<(), Rejection> {
    let (what, size) = ("in bytes, the node's attributes", attributes.encoded_len());
    Rejection::unless_within(what, size, REMARK_BYTES, "use fewer")?;
    let is_plain = |text: &str| {
        text.len() <= NAME_BYTES
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    for (name, value) in &attributes.values {
        let problem = match name.strip_prefix(prefix) {
            None => format!("Prefix should be {}", prefix.trim_end_matches('/')),
            Some(short) if is_plain(short) && (value.is_empty() || is_plain(value)) => continue,
            Some(_) => {
                "its name and value must be at most 255 letters, digits, `-`, `_` and `.`".into()
            }
        };
        return Err(Rejection::Malformed(format!(
            "the attribute {name:.100} is not valid. {problem}"
        )));
    }
    Ok(())
}

fn check_label(label: &str) -> Result<(), Rejection> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if label.len() > 255 || !label.chars().all(is_plain) {
        let label: String = label.chars().take(40).collect();
        return Err(Rejection::Malformed(format!(
            "the label {label:?} must be at most 255 letters, digits, `-` and `_`"
        )));
    }
    Ok(())
}

/// `apply` shares this check.
pub(crate) fn check_capacity(capacity: &store::Resources) -> Result<(), Rejection> {
    let largest =
        Resources::from(capacity).iter().map(|(_, amount)| amount as usize).max().unwrap_or(0);
    let what = "one of the node's resources";
    Rejection::unless_within(what, largest, AMOUNT, "count it in larger units")
}

fn check_submission(request: &SubmitApplicationRequest) -> Result<(), Rejection> {
    Cluster::check_submission(request)?;
    let submission = &request.submission;
    check_text("in bytes, the application's name", &submission.name, LONG_NAME_BYTES)?;
    check_text("in bytes, the application's type", &submission.kind, NAME_BYTES)?;
    check_text("in bytes, the queue's name", &submission.queue, LONG_NAME_BYTES)?;
    Rejection::unless_within("in tags, the application", submission.tags.len(), TAGS, "use fewer")?;
    for tag in &submission.tags {
        check_text("in bytes, a tag", tag, NAME_BYTES)?;
    }
    for label in submission.partition.iter().chain(&submission.master_partition) {
        check_text("in bytes, a node label", label, NAME_BYTES)?;
    }
    if submission.gang.is_some() && !submission.master_locations.is_empty() {
        let problem = "the master of a gang cannot ask for hosts or racks";
        return Err(Rejection::Malformed(problem.to_owned()));
    }
    submission.gang.iter().try_for_each(|gang| check_resources(&gang.size))?;
    check_resources(&submission.master_size)
}

fn check_allocate(request: &AllocateRequest) -> Result<(), Rejection> {
    Cluster::check_allocate(request)?;
    request.resizes.iter().try_for_each(|resize| check_resources(&resize.size))?;
    request.asks.iter().try_for_each(|ask| check_resources(&ask.size))
}

fn check_news(news: &NodeNews) -> Result<(), Rejection> {
    check_host(&news.node.host)?;
    let report = news.unhealthy.as_deref().unwrap_or_default();
    check_text("in bytes, the health report", report, REMARK_BYTES)?;
    let size = news.addresses.iter().map(|address| 1 + address.len()).sum();
    Rejection::unless_within(
        "in bytes, the node's addresses",
        size,
        REMARK_BYTES,
        "check its name",
    )?;
    news.attributes.iter().try_for_each(|all| check_attributes(all, NODE_PREFIX))?;
    let Some(spec) = &news.spec else { return Ok(()) };
    check_rack(&spec.rack)?;
    check_text("in bytes, the node's label", &spec.partition, NAME_BYTES)?;
    check_resources(&spec.capacity)?;
    check_capacity(&spec.capacity)?;
    let (what, size) =
        ("in bytes, the node's description", news.node.encoded_len() + spec.encoded_len());
    Rejection::unless_within(what, size, REMARK_BYTES, "check its configuration")
}

fn check_caller(caller: &Caller) -> Result<(), Rejection> {
    let (what, remedy) = ("in bytes, the user's name and groups", "list the user under `[groups]`");
    Rejection::unless_within(what, caller.encoded_len(), CALLER_BYTES, remedy)
}

fn check_resources(resources: &store::Resources) -> Result<(), Rejection> {
    let count = resources.named.len();
    Rejection::unless_within("in named resources, one size", count, NAMED_RESOURCES, "use fewer")?;
    let mut names = resources.named.keys();
    names.try_for_each(|name| check_text("in bytes, a resource's name", name, NAME_BYTES))
}

fn check_text(what: &'static str, text: &str, limit: usize) -> Result<(), Rejection> {
    Rejection::unless_within(what, text.len(), limit, "shorten it")
}

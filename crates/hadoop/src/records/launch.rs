//! Launch contexts, with their files and access lists.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use triply_proto::v1::{
    self,
    local_resource::{Kind, Source, Visibility},
};

use super::{int, long, unsigned};
use crate::proto::yarn::{
    self, ApplicationAccessType, ContainerRetryPolicy, LocalResourceType, LocalResourceVisibility,
};

/// Hadoop's URLs hold a plain path, in which these would mean something else to a URL parser.
const SPECIAL_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'\\');

/// As `max_retries`.
const RETRY_FOREVER: i32 = -1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the file {0:?} has no URL, and Hadoop's NodeManager can only fetch files by URL")]
pub struct InlineResource(String);

impl From<yarn::ContainerLaunchContext> for v1::Launch {
    fn from(theirs: yarn::ContainerLaunchContext) -> Self {
        let acl = |access| {
            let entry = theirs.application_acls.iter().find(|entry| entry.access_type() == access);
            entry.map(|entry| parse_acl(&entry.acl)).unwrap_or_default()
        };
        Self {
            view_acl: acl(ApplicationAccessType::ViewApp),
            modify_acl: acl(ApplicationAccessType::ModifyApp),
            retry: theirs.container_retry_context.and_then(retry_policy),
            commands: theirs.command,
            environment: theirs
                .environment
                .into_iter()
                .map(|entry| (entry.key, entry.value))
                .collect(),
            resources: theirs
                .local_resources
                .into_iter()
                .map(|entry| (entry.key, entry.value.into()))
                .collect(),
            credentials: theirs.tokens.unwrap_or_default(),
            service_data: theirs
                .service_data
                .into_iter()
                .map(|entry| (entry.key, entry.value))
                .collect(),
        }
    }
}

impl TryFrom<v1::Launch> for yarn::ContainerLaunchContext {
    type Error = InlineResource;

    fn try_from(ours: v1::Launch) -> Result<Self, InlineResource> {
        let resources =
            ours.resources.into_iter().map(|(key, resource)| match local_resource(resource) {
                Some(value) => Ok(yarn::StringLocalResourceMap { key, value }),
                None => Err(InlineResource(key)),
            });
        Ok(Self {
            local_resources: resources.collect::<Result<_, _>>()?,
            tokens: Some(ours.credentials).filter(|file| !file.is_empty()),
            service_data: ours
                .service_data
                .into_iter()
                .map(|(key, value)| yarn::StringBytesMap { key, value })
                .collect(),
            environment: ours
                .environment
                .into_iter()
                .map(|(key, value)| yarn::StringStringMap { key, value })
                .collect(),
            command: ours.commands,
            application_acls: acl_entries(&ours.view_acl, &ours.modify_acl),
            container_retry_context: ours.retry.map(retry_context),
        })
    }
}

/// Nothing, if it would never retry.
fn retry_policy(theirs: yarn::ContainerRetryContext) -> Option<v1::RetryPolicy> {
    let exit_codes = match theirs.retry_policy() {
        ContainerRetryPolicy::RetryOnAllErrors => Vec::new(),
        ContainerRetryPolicy::RetryOnSpecificErrorCodes if !theirs.error_codes.is_empty() => {
            theirs.error_codes
        }
        _ => return None,
    };
    let window_ms: u64 = unsigned(theirs.failures_validity_interval);
    Some(v1::RetryPolicy {
        exit_codes,
        max_retries: (theirs.max_retries != RETRY_FOREVER).then(|| unsigned(theirs.max_retries)),
        interval_ms: unsigned(theirs.retry_interval),
        window_ms: (window_ms > 0).then_some(window_ms),
    })
}

fn retry_context(ours: v1::RetryPolicy) -> yarn::ContainerRetryContext {
    let policy = if ours.exit_codes.is_empty() {
        ContainerRetryPolicy::RetryOnAllErrors
    } else {
        ContainerRetryPolicy::RetryOnSpecificErrorCodes
    };
    yarn::ContainerRetryContext {
        retry_policy: policy.into(),
        error_codes: ours.exit_codes,
        max_retries: ours.max_retries.map_or(RETRY_FOREVER, int),
        retry_interval: int(ours.interval_ms),
        failures_validity_interval: ours.window_ms.map_or(-1, long),
    }
}

impl From<yarn::LocalResource> for v1::LocalResource {
    fn from(theirs: yarn::LocalResource) -> Self {
        let kind = match theirs.r#type() {
            LocalResourceType::Archive => Kind::Archive,
            LocalResourceType::File => Kind::File,
            LocalResourceType::Pattern => Kind::Pattern,
        };
        let visibility = match theirs.visibility() {
            LocalResourceVisibility::Public => Visibility::Public,
            LocalResourceVisibility::Private => Visibility::Private,
            LocalResourceVisibility::Application => Visibility::Application,
        };
        Self {
            source: Some(Source::Url(url_text(&theirs.resource))),
            kind: kind.into(),
            visibility: visibility.into(),
            modified_ms: theirs.timestamp.try_into().ok(),
            size: theirs.size.try_into().ok(),
            pattern: theirs.pattern.unwrap_or_default(),
        }
    }
}

fn local_resource(ours: v1::LocalResource) -> Option<yarn::LocalResource> {
    let Some(Source::Url(url)) = &ours.source else { return None };
    let kind = match ours.kind() {
        Kind::Archive => LocalResourceType::Archive,
        Kind::File => LocalResourceType::File,
        Kind::Pattern => LocalResourceType::Pattern,
    };
    let visibility = match ours.visibility() {
        Visibility::Public => LocalResourceVisibility::Public,
        Visibility::Private => LocalResourceVisibility::Private,
        Visibility::Application => LocalResourceVisibility::Application,
    };
    Some(yarn::LocalResource {
        resource: url_parts(url)?,
        size: ours.size.map_or(-1, long),
        timestamp: ours.modified_ms.map_or(-1, long),
        r#type: kind.into(),
        visibility: visibility.into(),
        pattern: Some(ours.pattern).filter(|pattern| !pattern.is_empty()),
    })
}

fn url_text(url: &yarn::Url) -> String {
    let scheme = url.scheme.as_deref().unwrap_or("file");
    let user = url.user_info.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
    let port = if url.port > 0 { format!(":{}", url.port) } else { String::new() };
    format!(
        "{scheme}://{user}{}{port}{}",
        url.host(),
        utf8_percent_encode(&url.file, SPECIAL_IN_PATH)
    )
}

fn url_parts(text: &str) -> Option<yarn::Url> {
    let url = url::Url::parse(text).ok()?;
    Some(yarn::Url {
        scheme: Some(url.scheme().into()),
        host: url.host_str().map(Into::into),
        port: url.port().map_or(-1, int),
        file: percent_decode_str(url.path()).decode_utf8_lossy().into(),
        user_info: Some(url.username().to_owned()).filter(|user| !user.is_empty()),
    })
}

/// Reads `*`, or users and then groups: `ann,bob ops,etl`. A leading space leaves only groups.
pub fn parse_acl(text: &str) -> v1::Acl {
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    if users.trim() == "*" || groups.trim() == "*" {
        return v1::Acl { everyone: true, ..Default::default() };
    }
    let names = |list: &str| {
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
    };
    v1::Acl { everyone: false, users: names(users), groups: names(groups) }
}

pub fn acl_text(acl: &v1::Acl) -> String {
    if acl.everyone {
        "*".into()
    } else {
        format!("{} {}", acl.users.join(","), acl.groups.join(","))
    }
}

pub fn acl_entries(view: &v1::Acl, modify: &v1::Acl) -> Vec<yarn::ApplicationAclMap> {
    let entry = |access: ApplicationAccessType, acl: &v1::Acl| yarn::ApplicationAclMap {
        access_type: access.into(),
        acl: acl_text(acl),
    };
    vec![
        entry(ApplicationAccessType::ViewApp, view),
        entry(ApplicationAccessType::ModifyApp, modify),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_survives_its_trip_through_a_url() {
        for (scheme, host, port) in [("file", None, -1), ("hdfs", Some("names"), 8020)] {
            let file = "/jobs/100% é#1?.jar".into();
            let url = yarn::Url {
                scheme: Some(scheme.into()),
                host: host.map(Into::into),
                port,
                file,
                user_info: None,
            };
            assert_eq!(url_parts(&url_text(&url)), Some(url));
        }
    }

    #[test]
    fn a_retry_policy_reaches_a_stock_node_as_it_was_given() {
        let context = |policy: ContainerRetryPolicy, codes: &[i32], max_retries, window_ms| {
            yarn::ContainerRetryContext {
                retry_policy: policy.into(),
                error_codes: codes.to_vec(),
                max_retries,
                retry_interval: 200,
                failures_validity_interval: window_ms,
            }
        };
        let [all, specific] = [
            ContainerRetryPolicy::RetryOnAllErrors,
            ContainerRetryPolicy::RetryOnSpecificErrorCodes,
        ];
        for given in [context(all, &[], RETRY_FOREVER, -1), context(specific, &[3, 4], 2, 5000)] {
            assert_eq!(retry_policy(given.clone()).map(retry_context), Some(given));
        }
        assert_eq!(retry_policy(context(specific, &[], 2, -1)), None);
        assert_eq!(retry_policy(context(ContainerRetryPolicy::NeverRetry, &[3], 2, -1)), None);
    }

    #[test]
    fn access_lists_are_read_as_hadoop_reads_them() {
        let rewritten = |text| acl_entries(&parse_acl(text), &v1::Acl::default()).remove(0).acl;
        assert_eq!(
            ["*", "ann *", "ann,bob", " ops, etl", " "].map(rewritten),
            ["*", "*", "ann,bob ", " ops,etl", " "]
        );
    }
}

//! Generates the table of methods that `src/method.rs` includes.

use prost_types::{FileDescriptorSet, MethodDescriptorProto};

/// The changes that a late copy could undo. A client gives all tries of such a call one request id.
const WITH_REQUEST_ID: [&str; 13] = [
    "ApplyQueues",
    "ApplySettings",
    "RefreshAccess",
    "ChangeAttributes",
    "ChangeLabels",
    "RefreshNodeResources",
    "RefreshNodes",
    "RefreshQueues",
    "SetDeadline",
    "SetTrackingUrl",
    "Revoke",
    "UpdateApplication",
    "UpdateNode",
];

const HAS_REQUEST_ID: &str = "const HAS_REQUEST_ID: bool = true;";
const LONG_POLL_WAIT: &str = "fn long_poll_wait(&self) -> Duration {
    Duration::from_millis(self.wait_ms.min(WAIT_MS).into())
}";
const REPLICAS: &str = "fn replicas(response: &Self::Response) -> &[String] {
    &response.replicas
}";
const CLUSTER_NODES: &str = "fn cluster_nodes(response: &Self::Response) -> Option<u32> {
    Some(response.cluster_nodes)
}";

/// An `impl Method` for each request, and the macro `methods_of!`, with an arm for each service.
pub fn generate(files: &FileDescriptorSet) -> String {
    let (mut impls, mut arms) = (String::new(), String::new());
    for file in &files.file {
        for service in &file.service {
            let (package, name) = (file.package(), service.name());
            for method in &service.method {
                impls += &method_impl(files, &format!("{package}.{name}"), method);
            }
            let request =
                |method: &MethodDescriptorProto| format!("${}", rust_path(method.input_type()));
            let requests = service.method.iter().map(request).collect::<Vec<_>>().join(", ");
            arms += &format!("({name} => $then:ident) => {{ $then!({requests}) }};\n");
        }
    }
    format!(
        "{impls}
/// `methods_of!(Service => then)` calls `then!` with the types of its requests.
#[macro_export]
macro_rules! methods_of {{\n{arms}}}\n"
    )
}

fn method_impl(files: &FileDescriptorSet, service: &str, method: &MethodDescriptorProto) -> String {
    let (name, request, response) = (method.name(), method.input_type(), method.output_type());
    let overrides = [
        WITH_REQUEST_ID.contains(&name).then_some(HAS_REQUEST_ID),
        has_field(files, request, "wait_ms").then_some(LONG_POLL_WAIT),
        has_field(files, response, "replicas").then_some(REPLICAS),
        has_field(files, response, "cluster_nodes").then_some(CLUSTER_NODES),
    ];
    let overrides = overrides.into_iter().flatten().collect::<Vec<_>>().join("\n");
    let (request, response) = (rust_path(request), rust_path(response));
    format!(
        "impl Method for {request} {{
type Response = {response};
const PATH: &'static str = \"/{service}/{name}\";
{overrides}
}}\n"
    )
}

fn has_field(files: &FileDescriptorSet, message: &str, field: &str) -> bool {
    files.file.iter().any(|file| {
        let mut messages = file.message_type.iter();
        let found = messages.find(|each| format!(".{}.{}", file.package(), each.name()) == message);
        found.is_some_and(|found| found.field.iter().any(|each| each.name() == field))
    })
}

/// `.triply.v1.Done` becomes `crate::v1::Done`.
fn rust_path(name: &str) -> String {
    name.replacen(".triply", "crate", 1).replace('.', "::")
}

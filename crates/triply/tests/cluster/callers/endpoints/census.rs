//! Finds the endpoints in the source, as no server can list its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::Row;

/// Where routes are declared, with the daemon and the prefix under which they are nested.
/// The first place that holds a file counts.
const ROUTES: [(&str, &str, &str); 3] = [
    ("crates/web/src/rest", "rm", "/ws/v1/cluster"),
    ("crates/web/src", "rm", ""),
    ("crates/nm/src", "nm", ""),
];
const IPC_METHODS: [(&str, &str); 3] = [
    ("crates/rm/src/hadoop", "rm"),
    ("crates/rm/src/stock", "stock"),
    ("crates/nm/src/hadoop", "nm"),
];

pub fn key_of(Row { port, verb, path, .. }: &Row) -> String {
    match verb.as_str() {
        "grpc" => format!("grpc {path}"),
        "ipc" => format!("{port} ipc {}", path.split_once('/').expect(path).1),
        _ => format!("{} {verb} {path}", if port == "nm" { "nm" } else { "rm" }),
    }
}

pub fn endpoints() -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let declaration = Regex::new(r"(?m)^\s*(package|service|rpc) ([\w.]+)").unwrap();
    for (_, text) in sources("proto/triply") {
        let (mut package, mut service) = ("", "");
        for (_, [keyword, name]) in declaration.captures_iter(&text).map(|it| it.extract()) {
            match keyword {
                "package" => package = name.trim_start_matches("triply."),
                "service" => service = name,
                _ => _ = found.insert(format!("grpc {package}.{service}/{name}")),
            }
        }
    }

    // An arm of a `match` that goes on to answer the call.
    let arm = Regex::new(r#"((?:"\w+"\s*\|\s*)*"\w+")\)?\s*=>\s*\{?\s*call\s*\.answer"#).unwrap();
    for (folder, port) in IPC_METHODS {
        for (_, text) in sources(folder) {
            for names in arm.captures_iter(&text) {
                let names = names[1].split('"').skip(1).step_by(2);
                found.extend(names.map(|name| format!("{port} ipc {name}")));
            }
        }
    }

    for (file, text) in [sources("crates/web/src"), sources("crates/nm/src")].concat() {
        let place = ROUTES.iter().find(|(place, ..)| file.to_string_lossy().contains(place));
        let (_, port, prefix) = place.unwrap();
        for route in text.split(".route(").skip(1) {
            let (path, verbs) = read_route(route);
            found.extend(verbs.iter().map(|verb| format!("{port} {verb} {prefix}{path}")));
        }
    }
    found
}

/// Reads what follows `.route(`. A path that is not a literal goes by its expression, in braces.
fn read_route(rest: &str) -> (String, Vec<String>) {
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    });
    let (path, handlers) = rest[..end.unwrap()].split_once(',').unwrap();
    let path = match path.trim().strip_prefix('"') {
        Some(literal) => literal.trim_end_matches('"').to_owned(),
        None => format!("{{{}}}", path.trim()),
    };
    let verb = Regex::new(r"\b(get|put|post|delete|patch|options|any)\(").unwrap();
    let mut verbs: Vec<_> = verb.captures_iter(handlers).map(|it| it[1].to_uppercase()).collect();
    if verbs.is_empty() {
        verbs.push("GET".to_owned());
    }
    (path, verbs)
}

/// Each file under `folder`, without its unit tests.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    let entries = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap);
    let read = |file: PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        (file, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
    };
    entries.filter(|entry| entry.file_type().is_file()).map(|it| read(it.into_path())).collect()
}

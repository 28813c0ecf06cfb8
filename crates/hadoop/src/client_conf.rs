//! The configuration folder that points Hadoop's clients at a cluster.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use triply_net::tls::certificates_in;

use crate::truststore;

/// Marks a file that may be written again.
const MARK: &str = "<!-- Written by Triply. -->";
const END: &str = "</configuration>";

/// Where `triply login` writes, within the home folder.
pub const LOGIN_FILE: &str = ".triply/token";
/// The credentials files that a client loads. It passes over one that is missing.
const TOKEN_FILES: &str = "hadoop.token.files";

/// Hadoop's defaults expect a failover to take half a minute. docs/hadoop-clients.md explains each.
const RETRY_SETTINGS: [(&str, &str); 6] = [
    ("yarn.client.failover-sleep-base-ms", "50"),
    ("yarn.client.failover-sleep-max-ms", "500"),
    ("yarn.client.failover-max-attempts", "1800"),
    ("yarn.client.nodemanager-connect.retry-interval-ms", "1000"),
    ("ipc.client.connect.timeout", "3000"),
    ("ipc.client.rpc-timeout.ms", "10000"),
];

/// YARN Services with no API server, and fit to run for years. docs/services.md explains each.
const SERVICE_SETTINGS: [(&str, &str); 4] = [
    (
        "yarn.application.admin.client.class.yarn-service",
        "org.apache.hadoop.yarn.service.client.ServiceClient",
    ),
    ("yarn.service.upgrade.enabled", "true"),
    ("yarn.service.am-failure.validity-interval-ms", "600000"),
    ("yarn.service.container-recovery.timeout.ms", "5000"),
];

/// Addresses are `host:port`, as clients reach them.
#[derive(Clone, Debug)]
pub struct Replica {
    /// Hadoop's rm-id.
    pub name: String,
    pub ipc: String,
    pub http: String,
    /// If it speaks HTTPS: the authorities that clients should trust, as PEM text.
    pub https_authorities: Option<String>,
}

/// Writes `yarn-site.xml`, unless someone else wrote the one that is there, and a `core-site.xml`
/// if there is none. One of Triply's that does not yet lead to the login gains that property.
pub fn write(folder: &Path, replicas: &[Replica]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let yarn_site = folder.join("yarn-site.xml");
    if fs::read(&yarn_site).is_ok_and(|old| !String::from_utf8_lossy(&old).contains(MARK)) {
        let message =
            format!("{} was not written by Triply; move it away first", yarn_site.display());
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    let fixed = RETRY_SETTINGS.into_iter().chain(SERVICE_SETTINGS);
    let fixed = fixed.map(|(name, value)| (name.to_owned(), value.to_owned()));
    fs::write(yarn_site, document(addresses(replicas).into_iter().chain(fixed).chain([login()])))?;
    write_truststore(folder, replicas)?;
    let core_site = folder.join("core-site.xml");
    if !core_site.exists() {
        let local_files = ("fs.defaultFS".to_owned(), "file:///".to_owned());
        return fs::write(core_site, document([local_files, login()]));
    }
    match fs::read_to_string(&core_site) {
        Ok(old) if old.contains(MARK) && !old.contains(TOKEN_FILES) => {
            let (name, value) = login();
            fs::write(core_site, old.replace(END, &(line(&name, &value) + END)))
        }
        _ => Ok(()),
    }
}

/// Containers read these files too, and may have the user's home. There the name gains the
/// container's id, and so leads to no file.
fn login() -> (String, String) {
    (TOKEN_FILES.to_owned(), format!("${{env.HOME}}/{LOGIN_FILE}${{env.CONTAINER_ID:-}}"))
}

/// For a cluster that speaks HTTPS. An `ssl-client.xml` that is there already is kept.
fn write_truststore(folder: &Path, replicas: &[Replica]) -> io::Result<()> {
    let mut certificates = Vec::new();
    for pem in replicas.iter().filter_map(|replica| replica.https_authorities.as_ref()) {
        certificates.extend(certificates_in(pem).map_err(io::Error::other)?);
    }
    if certificates.is_empty() {
        return Ok(());
    }
    certificates.sort();
    certificates.dedup();
    fs::write(folder.join(truststore::FILE), truststore::encode(&certificates))?;
    let ssl_client = folder.join("ssl-client.xml");
    if ssl_client.exists() {
        Ok(())
    } else {
        fs::write(ssl_client, document(truststore::SSL_CLIENT))
    }
}

/// Tells Spark the port of the nodes' shuffle service, in the `yarn-site.xml` that [`write`] has made.
pub fn add_spark_shuffle_port(folder: &Path, port: u16) -> io::Result<()> {
    let yarn_site = folder.join("yarn-site.xml");
    let property = line("spark.shuffle.service.port", &port.to_string());
    fs::write(&yarn_site, fs::read_to_string(&yarn_site)?.replace(END, &(property + END)))
}

/// The properties that a client needs to find the replicas, which it tries in this order.
pub fn addresses(replicas: &[Replica]) -> Vec<(String, String)> {
    let property =
        |name: &str, value: &str| (format!("yarn.resourcemanager.{name}"), value.to_owned());
    let names: Vec<_> = replicas.iter().map(|replica| replica.name.as_str()).collect();
    let mut properties =
        vec![property("ha.enabled", "true"), property("ha.rm-ids", &names.join(","))];
    // Hadoop has one scheme for all. Until all speak HTTPS, those that do redirect to it.
    let speak_https =
        !replicas.is_empty() && replicas.iter().all(|each| each.https_authorities.is_some());
    let mut web_key = "webapp.address";
    if speak_https {
        properties.push(("yarn.http.policy".to_owned(), "HTTPS_ONLY".to_owned()));
        web_key = "webapp.https.address";
    }
    for Replica { name, ipc, http, .. } in replicas {
        for (key, address) in
            [("address", ipc), ("scheduler.address", ipc), ("admin.address", ipc), (web_key, http)]
        {
            properties.push(property(&format!("{key}.{name}"), address));
        }
    }
    properties
}

/// The text of a Hadoop configuration file.
pub fn document(
    properties: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let mut text = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{MARK}\n<configuration>\n");
    for (name, value) in properties {
        text += &line(name.as_ref(), value.as_ref());
    }
    text + END + "\n"
}

fn line(name: &str, value: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(
        "  <property><name>{}</name><value>{}</value></property>\n",
        escape(name),
        escape(value)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_core_site_gains_the_login_and_keeps_its_edits() {
        let folder = tempfile::tempdir().unwrap();
        let (core_site, edit) =
            (folder.path().join("core-site.xml"), ("a".to_owned(), "b".to_owned()));
        fs::write(&core_site, document([edit.clone()])).unwrap();
        for _ in 0..2 {
            write(folder.path(), &[]).unwrap();
            assert_eq!(fs::read_to_string(&core_site).unwrap(), document([edit.clone(), login()]));
        }
    }

    #[test]
    fn a_sites_own_files_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (core_site, yarn_site) =
            (folder.path().join("core-site.xml"), folder.path().join("yarn-site.xml"));
        fs::write(&core_site, "theirs").unwrap();
        for ipc in ["old:8032", "new:8032"] {
            write(
                folder.path(),
                &[Replica {
                    name: "rm1".into(),
                    ipc: ipc.into(),
                    http: "a:8088".into(),
                    https_authorities: None,
                }],
            )
            .unwrap();
            assert!(fs::read_to_string(&yarn_site).unwrap().contains(ipc));
        }
        assert_eq!(fs::read_to_string(core_site).unwrap(), "theirs");

        fs::write(&yarn_site, "theirs").unwrap();
        assert_eq!(write(folder.path(), &[]).unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
}

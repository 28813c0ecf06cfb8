//! The Hadoop settings of a site with Kerberos.

use triply_testkit::Kdc;

pub type Properties = Vec<(String, String)>;

/// One JVM has one login, so all of its daemons share this.
const STORAGE: &str = "nn/localhost";
const DAEMONS: [(&str, &str); 3] = [
    ("dfs.namenode.kerberos.principal", "dfs.namenode.keytab.file"),
    ("dfs.datanode.kerberos.principal", "dfs.datanode.keytab.file"),
    ("mapreduce.jobhistory.principal", "mapreduce.jobhistory.keytab"),
];

pub fn properties(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

pub fn for_clients() -> Properties {
    let mut site = properties(&[
        ("hadoop.security.authentication", "kerberos"),
        ("hadoop.security.authorization", "true"),
        ("hadoop.security.auth_to_local", &Kdc::NAME_RULES.join("\n")),
        ("hadoop.rpc.protection", "privacy"),
        // MapReduce's default for the principal itself overrides core-site.xml.
        ("mapreduce.jobhistory.principal.pattern", &Kdc::principal(STORAGE)),
        ("dfs.data.transfer.protection", "privacy"),
        ("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding"),
    ]);
    site.extend(DAEMONS.map(|(principal, _)| (principal.into(), Kdc::principal(STORAGE))));
    site
}

/// What the daemons need besides.
pub fn for_storage(kdc: &Kdc) -> Properties {
    let keytab = kdc.keytab(&[STORAGE, "HTTP/localhost"]).display().to_string();
    let mut site = properties(&[
        ("hadoop.proxyuser.yarn.hosts", "*"),
        ("hadoop.proxyuser.yarn.users", "*"),
        ("dfs.web.authentication.kerberos.principal", &Kdc::principal("HTTP/localhost")),
        ("dfs.web.authentication.kerberos.keytab", &keytab),
        ("dfs.block.access.token.enable", "true"),
        // In place of HTTPS for the DataNode's pages.
        ("ignore.secure.ports.for.testing", "true"),
    ]);
    site.extend(DAEMONS.map(|(_, file)| (file.into(), keytab.clone())));
    site
}

//! Which name services and key providers a site has configured.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use url::Url;

use crate::hdfs::NAMENODE_PORT;
use crate::kms::{self, servers_of};
use crate::site::{KEY_PROVIDER, Site};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configured {
    /// What a token of it names as its service, unless that is one of `addresses`.
    pub service: String,
    /// Each server's host and port.
    pub addresses: Vec<(String, u16)>,
    /// Whether it serves the default file system.
    pub is_default: bool,
}

/// By URL. `more` are URLs besides those in the site's files.
pub fn roster(site: &Site, more: &[String]) -> Result<BTreeMap<String, Configured>> {
    let mut urls: Vec<String> = Vec::new();
    for name in site.list("dfs.nameservices") {
        let single = site.get(&format!("dfs.namenode.rpc-address.{name}"));
        if namenodes_of(site, name).is_empty() {
            urls.extend(single.map(|address| format!("hdfs://{address}")));
        } else {
            urls.push(format!("hdfs://{name}"));
        }
    }
    urls.extend(mounts(site, "").map(String::from));

    let default = site.get("fs.defaultFS").unwrap_or_default();
    let mut defaults = match Url::parse(default) {
        Ok(url) if url.scheme() == "viewfs" => {
            mounts(site, &format!("{}.", url.host_str().unwrap_or("default"))).collect()
        }
        Ok(url) if url.scheme() == "hdfs" => vec![default],
        _ => Vec::new(),
    };
    defaults.extend(site.get(KEY_PROVIDER).filter(|uri| uri.starts_with(kms::SCHEME)));

    // The defaults come last, to replace their other mentions.
    let others = urls.iter().chain(more).map(|url| describe(site, url.trim(), false));
    others.chain(defaults.into_iter().map(|url| describe(site, url, true))).collect()
}

/// Whether a client of `url` dials only NameNodes that the site's files name.
pub fn is_configured(site: &Site, url: &Url) -> Result<bool> {
    // The default file system and mount tables come from those files.
    let Some((host, port)) = address_of(url).filter(|_| url.scheme() != "viewfs") else {
        return Ok(true);
    };
    let roster = roster(site, &[])?;
    let name_services = roster.iter().filter(|(url, _)| !url.starts_with(kms::SCHEME));
    let mut addresses = name_services.flat_map(|(_, configured)| &configured.addresses);
    Ok(roster.contains_key(&format!("hdfs://{host}"))
        || (port == NAMENODE_PORT && site.list("dfs.nameservices").any(|name| name == host))
        || addresses.any(|known| known.0.eq_ignore_ascii_case(&host) && known.1 == port))
}

/// The HDFS URLs in the mount tables whose names begin so.
fn mounts<'a>(site: &'a Site, table: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let prefix = format!("fs.viewfs.mounttable.{table}");
    let links = site.0.iter().filter(move |(name, _)| name.starts_with(&prefix));
    links.map(|(_, url)| url.as_str()).filter(|url| url.starts_with("hdfs://"))
}

fn describe(site: &Site, text: &str, is_default: bool) -> Result<(String, Configured)> {
    if text.starts_with(kms::SCHEME) {
        let addresses = servers_of(text)?.iter().filter_map(address_of).collect();
        return Ok((text.into(), Configured { service: text.into(), addresses, is_default }));
    }
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "hdfs");
    let Some((host, port)) = url.as_ref().and_then(address_of) else {
        bail!("{text:?} is neither hdfs://NAME[:PORT] nor kms://https@HOST:PORT/kms");
    };
    let addresses = namenodes_of(site, &host);
    if !addresses.is_empty() {
        let service = format!("ha-hdfs:{host}");
        return Ok((format!("hdfs://{host}"), Configured { service, addresses, is_default }));
    }
    let service = format!("{host}:{port}");
    Ok((
        format!("hdfs://{service}"),
        Configured { service, addresses: vec![(host, port)], is_default },
    ))
}

/// None, unless `name` is a name service with high availability.
fn namenodes_of(site: &Site, name: &str) -> Vec<(String, u16)> {
    let address = |id| {
        let address = site.get(&format!("dfs.namenode.rpc-address.{name}.{id}"))?;
        address_of(&Url::parse(&format!("hdfs://{address}")).ok()?)
    };
    site.list(&format!("dfs.ha.namenodes.{name}")).filter_map(address).collect()
}

fn address_of(url: &Url) -> Option<(String, u16)> {
    Some((url.host_str()?.to_owned(), url.port_or_known_default().unwrap_or(NAMENODE_PORT)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_naming_a_file_system_counts() {
        let mut site = Site::default();
        for (name, value) in [
            ("fs.defaultFS", "viewfs://all"),
            ("fs.viewfs.mounttable.all.link./data", "hdfs://prod:8020/data"),
            ("fs.viewfs.mounttable.old.link./data", "hdfs://attic/data"),
            ("dfs.nameservices", "prod, small,"),
            ("dfs.ha.namenodes.prod", "a,b"),
            ("dfs.namenode.rpc-address.prod.a", "one:1"),
            ("dfs.namenode.rpc-address.prod.b", "two:2"),
            ("dfs.namenode.rpc-address.small", "three:3"),
            (KEY_PROVIDER, "kms://https@four;five/kms"),
        ] {
            site.set(name, value);
        }
        let found = roster(&site, &[" hdfs://six:6 ".into()]).unwrap();
        let line = |(url, it): (&String, &Configured)| {
            format!("{url} {} {} {}", it.service, it.addresses.len(), it.is_default)
        };
        let expected = [
            "hdfs://attic:8020 attic:8020 1 false",
            "hdfs://prod ha-hdfs:prod 2 true",
            "hdfs://six:6 six:6 1 false",
            "hdfs://three:3 three:3 1 false",
            "kms://https@four;five/kms kms://https@four;five/kms 2 true",
        ];
        assert_eq!(Vec::from_iter(found.iter().map(line)), expected);
        assert!(roster(&site, &["seven:7".into()]).is_err());

        let is_known = |url: &str| is_configured(&site, &url.parse().unwrap()).unwrap();
        let known =
            ["hdfs:///a", "viewfs://all/a", "hdfs://prod:9/a", "hdfs://TWO:2/a", "hdfs://small"];
        assert_eq!(known.map(is_known), [true; 5]);
        let strangers = ["hdfs://two:3/a", "hdfs://four:443", "hdfs://small:9", "hdfs://prod@evil"];
        assert_eq!(strangers.map(is_known), [false; 4]);
    }
}

//! What a daemon says at start when its Kerberos settings are wrong.

use std::fs;

use serde_json::json;
use triply_hadoop::client_conf::document;
use triply_testkit::{Kdc, Process};

use crate::{cluster, triply};

#[test]
fn a_wrong_keytab_principal_clock_or_rule_is_named_at_start() {
    let kdc = Kdc::start();
    let cluster = cluster().replicas(1).nodes(1).kerberos(&kdc).start();
    let start = |id: &str, change: &str| {
        let config = cluster.daemon(id).config;
        let mut settings: toml::Table = fs::read_to_string(&config).unwrap().parse().unwrap();
        triply_config::merge(&mut settings, change.parse().unwrap());
        let changed = config.with_file_name("changed.toml");
        fs::write(&changed, settings.to_string()).unwrap();
        let mut command = cluster.command(&[&id[..2], "--config"]);
        command.arg(changed);
        Process::spawn(command).wait()
    };

    let without_http = format!("kerberos.keytab = {:?}", kdc.keytab(&["nm/localhost"]));
    let cases = [
        ("rm1", "kerberos.keytab = 'absent'", "`kerberos.keytab`: cannot read"),
        ("rm1", "kerberos.keytab = 'rm.toml'", "klist -k"),
        ("nm1", "kerberos.principal = 'mn/_HOST'", "no key for mn/localhost@TRIPLY.TEST"),
        ("nm1", &without_http, "or set `spnego = false`"),
        ("nm1", "host = '192.0.2.1'", "`_HOST` needs a name"),
        ("rm1", "kerberos.principal = 'rm/_HOST'", "a host and a realm"),
        ("rm1", "kerberos.protection = []", "list `privacy`"),
        ("rm1", "listen.stock_node_port = 1", "needs `kerberos.node_principal`"),
        ("rm1", "cluster.auth_to_local = ['RULE:[1:$2]']", "may use only $0 to $1"),
        ("rm1", "cluster.service_acls.resourcetracker.users = ['a,b']", "is not one name"),
        ("rm1", "cluster.service_acls.client = {}", "use one of applicationclient"),
        ("rm1", "cluster.proxy_users.hive.hosts = ['10/8']", "a network such as"),
    ];
    for (id, change, cause) in cases {
        start(id, change).fails(1, cause);
    }
    for offset in [3600, -3600] {
        kdc.restart(offset);
        start("rm1", "").fails(1, "clock differs from the KDC's");
    }
    kdc.restart(0);
    kdc.admin(&["cpw", "-randkey", "nm/localhost"]);
    start("nm1", "").fails(1, "export the keytab again");
    kdc.admin(&["delprinc", "-force", "nm/localhost"]);
    start("nm1", "").fails(1, "create the principal");

    // A KDC that is down must not keep a replica down too.
    kdc.stop();
    cluster.kill("rm1");
    cluster.restart("rm1");
    assert!(cluster.log("rm1").contains("cannot reach the KDC"));
}

#[test]
fn the_library_is_loaded_only_where_kerberos_is_on() {
    let kdc = Kdc::start();
    let mut builder = cluster().replicas(1).nodes(2).set("nm2.kerberos.principal=nm/_HOST");
    builder = builder.set(&format!("nm2.kerberos.keytab={:?}", kdc.keytab(&["nm/localhost"])));
    builder = kdc.env().iter().fold(builder, |builder, (name, value)| builder.env(name, value));
    let cluster = builder.set("nm2.kerberos.spnego=false").start();
    let has_library = ["rm1", "nm1", "nm2"].map(|id| {
        let maps = fs::read_to_string(format!("/proc/{}/maps", cluster.daemon(id).pid)).unwrap();
        maps.contains("krb5")
    });
    assert_eq!(has_library, [false, false, true]);
}

#[test]
fn a_secure_sites_settings_reach_its_daemons_and_its_clients() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name).display().to_string();
    let write = |file, properties: &[(&str, &str)]| {
        fs::write(path(file), document(properties.iter().copied())).unwrap();
    };
    let core_site = [
        ("hadoop.security.authentication", "kerberos"),
        ("hadoop.security.authorization", "true"),
        ("hadoop.rpc.protection", "Privacy, integrity"),
        ("hadoop.security.auth_to_local", "\n RULE:[2:$1@$0](rm@R)s/.*/yarn/\n DEFAULT\n"),
        ("hadoop.http.authentication.type", "kerberos"),
        ("hadoop.http.authentication.kerberos.principal", "HTTP/_HOST@R"),
        ("hadoop.http.authentication.kerberos.keytab", "/keys/http"),
        ("hadoop.proxyuser.hive.server.hosts", "192.0.2.0/24"),
        ("hadoop.proxyuser.hive.server.groups", "etl, staff"),
    ];
    write("core-site.xml", &core_site);
    let yarn_site = [
        ("yarn.resourcemanager.principal", "rm/_HOST@R"),
        ("yarn.resourcemanager.keytab", "/keys/rm"),
        ("yarn.nodemanager.principal", "nm/_HOST@R"),
    ];
    write("yarn-site.xml", &yarn_site);
    let policy = [
        ("security.applicationclient.protocol.acl", "*"),
        ("security.resourcemanager-administration.protocol.acl", " ops"),
        ("security.ha.service.protocol.acl", " "),
        ("security.datanode.protocol.acl", "hdfs"),
    ];
    write("hadoop-policy.xml", &policy);

    let report = triply(&["config", "import", &path(""), "--dir", &path("out"), "--json"]).json();
    assert_eq!((&report["unsupported"], &report["unneeded"]), (&json!([]), &json!([policy[3].0])));
    let hosts = ["--replicas", "127.0.0.2", "--nodes", "127.0.0.3", "--dir", &path("hosts")];
    triply(&[&["init", "--from", &path("out")], &hosts[..]].concat()).ok();

    let rm = json!(triply_rm::Config::load(path("hosts/127.0.0.2/rm.toml").as_ref()).unwrap());
    let kerberos = json!({
        "principal": "rm/_HOST@R",
        "keytab": "/keys/rm",
        "protection": ["privacy", "integrity"],
        "spnego": true,
        "http_principal": "HTTP/_HOST@R",
        "http_keytab": "/keys/http",
        "node_principal": "nm/_HOST@R",
    });
    assert_eq!(rm["kerberos"], kerberos);
    let rules = &rm["cluster"];
    assert_eq!(rules["auth_to_local"], json!(["RULE:[2:$1@$0](rm@R)s/.*/yarn/", "DEFAULT"]));
    let proxy = json!({ "hive.server": { "groups": ["etl", "staff"], "hosts": ["192.0.2.0/24"] } });
    assert_eq!(rules["proxy_users"], proxy);
    let acls = json!({
        "ha.service": { "users": [] },
        "resourcemanager-administration": { "users": [], "groups": ["ops"] },
    });
    assert_eq!(rules["service_acls"], acls);
    let nm = triply_nm::Config::load(path("hosts/127.0.0.3/nm.toml")).unwrap().kerberos.unwrap();
    assert_eq!((&*nm.principal, nm.keytab), ("nm/_HOST@R", "/etc/krb5.keytab".into()));

    let clients = ["core-site.xml", "yarn-site.xml"]
        .map(|file| fs::read_to_string(path(&format!("hosts/admin/hadoop-conf/{file}"))).unwrap());
    for value in [">kerberos<", ">privacy,integrity<", "yarn/ DEFAULT<", ">rm/_HOST@R<"] {
        assert!(clients.concat().contains(value), "{clients:?}");
    }
}

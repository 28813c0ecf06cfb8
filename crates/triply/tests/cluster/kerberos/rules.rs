//! Proxy users, service ACLs and administrators, and `yarn rmadmin`'s refreshes of them.

use std::fs;

use triply_hadoop::client_conf::document;
use triply_hadoop::ipc::{Exception, Login, protocol};
use triply_hadoop::proto::yarn;
use triply_proto::v1::GetSettingsRequest;
use triply_testkit::Kdc;

use super::{Ipc, as_proxy, as_self, assert_refused, identity};
use crate::cluster;

#[test]
fn a_refresh_reads_the_leaders_files_and_every_replica_follows() {
    Kdc::around(|kdc| {
        let cluster = cluster()
            .nodes(0)
            .kerberos(kdc)
            .set("rm.refresh_from=site")
            .set(r#"rm.cluster.admin_users=["yarn"]"#)
            .set(r#"rm.groups={ ann = ["staff", "etl"], bob = ["guests"], hive = ["etl"] }"#)
            .start();
        let [yarn, hive, bob] = ["rm/localhost", "hive/gateway", "bob"].map(|it| identity(kdc, it));
        let leader = cluster.leader();
        let replicas = ["rm1", "rm2", "rm3"].map(|id| (id, Ipc::at(&cluster, id)));
        let follower = &replicas.iter().find(|(id, _)| *id != leader).unwrap().1;
        let refresh = |login, method| follower.call::<()>(login, (protocol::ADMIN, method), &());
        let site = cluster.dir().join(&leader).join("site");
        let write = |file, properties: &[(&str, &str)]| {
            fs::create_dir_all(&site).unwrap();
            fs::write(site.join(file), document(properties.iter().copied())).unwrap();
        };

        assert_refused(follower.ping(as_proxy(&hive, "ann")), Exception::AUTHORIZATION);
        let proxies = "refreshSuperUserGroupsConfiguration";
        assert_refused(refresh(as_self(&bob), proxies), "needs an administrator");
        assert_refused(refresh(as_self(&yarn), proxies), "core-site.xml");
        let core_site = [
            ("hadoop.security.authorization", "true"),
            ("hadoop.proxyuser.hive.groups", "staff"),
            ("hadoop.proxyuser.hive.hosts", "192.0.2.0/24"),
        ];
        write("core-site.xml", &core_site);
        write("yarn-site.xml", &[("yarn.admin.acl", "*")]);
        refresh(as_self(&yarn), proxies).unwrap();
        assert_refused(follower.ping(as_proxy(&hive, "ann")), "Unauthorized connection");
        assert_refused(refresh(as_self(&yarn), "refreshAdminAcls"), "name them instead");

        let own_hosts = ("yarn.resourcemanager.proxyuser.hive.hosts", "192.0.2.1, localhost");
        write("yarn-site.xml", &[own_hosts, ("yarn.admin.acl", "yarn guests")]);
        let policy = [
            ("security.service.authorization.default.acl", "yarn etl,guests"),
            ("security.applicationclient.protocol.acl.blocked", " guests"),
            ("security.ha.service.protocol.hosts.blocked", "127.0.0.0/8"),
        ];
        write("hadoop-policy.xml", &policy);
        for method in [proxies, "refreshAdminAcls", "refreshServiceAcls"] {
            refresh(as_self(&yarn), method).unwrap();
        }

        // The next leader has no such files, and changes nothing.
        cluster.kill(&leader);
        cluster.leader();
        for (_, ipc) in replicas.iter().filter(|(id, _)| *id != leader) {
            assert_eq!(ipc.submit(as_proxy(&hive, "ann")).unwrap().user, "ann");
            assert_refused(ipc.ping(as_proxy(&hive, "bob")), "not allowed to impersonate bob");
            assert_refused(ipc.ping(as_proxy(&hive, "ann@AWAY")), "No rules applied to ann@AWAY");
            assert_refused(ipc.ping(as_self(&bob)), "User bob is not authorized");
            let status = (protocol::HIGH_AVAILABILITY, "getServiceStatus");
            assert_refused(ipc.call::<()>(as_self(&yarn), status, &()), "Host 127.0.0.1 is not");
            let request = yarn::GetGroupsForUserRequest { user: "ann".into() };
            let answer: yarn::GetGroupsForUserResponse =
                ipc.call(as_self(&bob), (protocol::ADMIN, "getGroupsForUser"), &request).unwrap();
            assert_eq!(answer.groups, ["staff", "etl"]);
        }

        // What `settings show` prints can be applied as it is.
        fs::write(cluster.scratch("shown.toml"), cluster.run(&["settings", "show"]).ok()).unwrap();
        assert!(cluster.run(&["settings", "apply", "shown.toml"]).ok().contains("No difference"));
        let revision = || follower.api.call(GetSettingsRequest {}).unwrap().revision;
        let before = revision();
        refresh(as_self(&bob), "refreshUserToGroupsMappings").unwrap();
        assert_eq!(revision(), before + 1, "each replica keeps groups for one revision");
    });
}

#[test]
fn without_kerberos_a_proxy_is_held_to_the_rules_once_there_are_any() {
    let cluster = cluster().replicas(1).nodes(0).start();
    let ipc = Ipc::at(&cluster, "rm1");
    let proxy = |user| ipc.submit(Login::SimpleProxy { user, real_user: "hive" });
    assert_eq!(proxy("bob").unwrap().user, "bob");

    let rules = "[cluster.proxy_users.hive]\nusers = ['ann']\nhosts = ['*']";
    fs::write(cluster.scratch("rules.toml"), rules).unwrap();
    cluster.run(&["settings", "apply", "rules.toml"]).ok();
    assert_refused(proxy("bob"), "hive is not allowed to impersonate bob");
    assert_eq!(proxy("ann").unwrap().user, "ann");

    let by_http = |user| {
        let path = format!("/ws/v1/cluster/apps/new-application?user.name=hive&doAs={user}");
        cluster.http("rm1").send("POST", &path, &serde_json::Value::Null).status
    };
    assert_eq!(["ann", "bob"].map(by_http), [200, 403]);
}

//! Hadoop's command line at each protection, and its own NodeManager. These need no HDFS, so the
//! generated `hadoop-conf` is all that they have.

use std::fs;

use triply_hadoop::client_conf::document;
use triply_interop::hadoop::{self, StockNode, USER};
use triply_interop::{JVM_TIMEOUT, cluster, kill_leader, wait_for_output};
use triply_testkit::{Kdc, Port, Process, wait_until};

use super::in_realm;

const APPLICATIONS: &str = "org.apache.hadoop.yarn.client.cli.ApplicationCLI";
const RMADMIN: &str = "org.apache.hadoop.yarn.client.cli.RMAdminCLI";

#[test]
#[ignore = "scripts/test kerberos"]
fn rmadmin_works_at_each_protection_and_not_without_a_ticket() {
    in_realm(|kdc| {
        let cluster = cluster()
            .replicas(1)
            .nodes(0)
            .kerberos(kdc)
            .set("rm.kerberos.protection=['privacy', 'integrity', 'authentication']")
            .set(&format!("rm.cluster.admin_users=['{USER}']"))
            .set("rm.groups.bob=['staff', 'etl']")
            .set("rm.refresh_from=../site")
            .start();
        let site = cluster.dir().join("site");
        fs::create_dir(&site).unwrap();
        let proxy = [("hadoop.proxyuser.hive.hosts", "*"), ("hadoop.proxyuser.hive.users", "bob")];
        fs::write(site.join("core-site.xml"), document(proxy)).unwrap();
        fs::write(site.join("yarn-site.xml"), document([("yarn.admin.acl", "bob")])).unwrap();
        let rmadmin = |level: &str, args: &[&str]| {
            let protection = format!("-Dhadoop.rpc.protection={level}");
            hadoop::run(&cluster, RMADMIN, &[&[&*protection], args].concat())
        };
        assert_eq!(rmadmin("authentication", &["-getGroups", "bob"]), "bob : staff etl\n");
        rmadmin("integrity", &["-refreshSuperUserGroupsConfiguration"]);
        rmadmin("privacy", &["-refreshAdminAcls"]);
        let settings = &cluster.json(&["settings", "show"])["cluster"];
        assert_eq!(settings["proxy_users"]["hive"]["users"][0], "bob");
        assert_eq!(settings["admin_users"][0], "bob");

        // With a token and no ticket. Under `privacy`, every master does this.
        let login = cluster.scratch("login");
        cluster.run(&["login", "--file", login.to_str().unwrap()]).ok();
        let id = cluster.api().submit(None).to_string();
        let mut list = hadoop::program(&cluster.hadoop_conf(), APPLICATIONS);
        list.args(["application", "-Dhadoop.rpc.protection=integrity", "-list"]);
        list.envs(kdc.env()).env("HADOOP_TOKEN_FILE_LOCATION", login);
        assert!(Process::spawn(list).wait_within(JVM_TIMEOUT).ok().contains(&id));

        // `config hadoop` asks the replicas, and comes to the same as `dev`.
        cluster.run(&["config", "hadoop", "asked"]).ok();
        for file in ["core-site.xml", "yarn-site.xml"] {
            // Only a node can tell the replicas the port of Spark's shuffle, and there is none.
            let read = |folder: std::path::PathBuf| -> Vec<String> {
                let text = fs::read_to_string(folder.join(file)).unwrap();
                text.lines()
                    .filter(|line| !line.contains("spark.shuffle"))
                    .map(Into::into)
                    .collect()
            };
            assert_eq!(read(cluster.scratch("asked")), read(cluster.hadoop_conf()));
        }

        let mut simple = hadoop::program(&cluster.hadoop_conf(), RMADMIN);
        fs::remove_file(cluster.hadoop_conf().join("core-site.xml")).unwrap();
        simple.arg("-refreshUserToGroupsMappings").env("HADOOP_USER_NAME", "bob");
        let refused = Process::spawn(simple).wait_within(JVM_TIMEOUT);
        assert!(refused.stderr.contains("SIMPLE authentication is not enabled"), "{refused}");
    });
}

#[test]
#[ignore = "scripts/test kerberos"]
fn a_stock_node_joins_and_takes_a_master_after_a_failover() {
    in_realm(|kdc| {
        let (trackers, principal) =
            ([(); 3].map(|()| Port::free().unwrap()), Kdc::principal("nm/_HOST"));
        let mut builder = cluster()
            .nodes(0)
            .kerberos(kdc)
            .set(&format!("rm.kerberos.node_principal={principal}"));
        for (number, port) in (1..).zip(&trackers) {
            builder = builder.set(&format!("rm{number}.listen.stock_node_port={}", port.number()));
        }
        let cluster = builder.start();
        let keytab = kdc.keytab(&["nm/localhost"]);
        let login = [
            ("yarn.nodemanager.principal", principal.as_str()),
            ("yarn.nodemanager.keytab", keytab.to_str().unwrap()),
        ];
        hadoop::extend_yarn_site(&cluster, &login);
        let node = StockNode::start(&cluster, "stock", &trackers);
        wait_for_output(&node.process, "Registered with ResourceManager");
        kill_leader(&cluster);

        // The replica starts it over a token's connection, on which the node insists on privacy.
        let proof = cluster.scratch("started");
        cluster.api().submit(Some(&format!("touch {proof:?}; sleep 600")));
        wait_until("the master to start", || proof.exists());
        let log = node.process.stderr();
        assert_eq!(log.matches("Registered with ResourceManager").count(), 1, "{log}");
    });
}

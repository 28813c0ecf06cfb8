//! HiveServer2 on Tez, queried over JDBC.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;

use triply_interop::cluster;
use triply_interop::ecosystem::{SERVER, Site, Software, installed};
use triply_interop::hadoop::{self, USER};
use triply_testkit::Port;

use crate::job::{Job, applications, wait_for_success};

const REGIONS: [&str; 4] = ["east", "north", "south", "west"];

/// Writes the files that `sales.sql` loads, and returns the rows that its query should give.
fn write_tables(site: &Site) -> Vec<String> {
    let region = |shop: usize| REGIONS[shop * shop % 7 % REGIONS.len()];
    let shops: Vec<_> = (0..20).map(|shop| format!("{shop},{}\n", region(shop))).collect();
    let (mut sales, mut totals) = (Vec::new(), BTreeMap::new());
    for (shop, amount) in (0..5000).map(|sale| (sale * 7 % shops.len(), sale % 97)) {
        sales.push(format!("{shop},{amount}\n"));
        *totals.entry(region(shop)).or_insert(0) += amount;
    }
    fs::write(site.cluster.scratch("shops.csv"), shops.concat()).unwrap();
    fs::write(site.cluster.scratch("sales.csv"), sales.concat()).unwrap();
    totals.iter().map(|(region, total)| format!("'{region}','{total}'")).collect()
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn a_query_joins_groups_and_orders_as_its_user() {
    let site = Site::start(Software::older("hadoop-3.3"), cluster().replicas(1));
    let (cluster, port) = (&site.cluster, Port::free().unwrap());
    let expected = write_tables(&site);
    site.bring("sales.sql");
    for file in ["hive-site.xml", "tez-site.xml"] {
        site.configure(file);
    }
    let (hive, tez) = (installed("hive"), hadoop::jars("tez"));
    let (hive, tez, address) = (hive.display(), tez.display(), port.address());
    let classpath = format!("export HADOOP_CLASSPATH='{tez}/*:{hive}/*'");
    site.run(&format!("hadoop fs -put {tez} shops.csv sales.csv /tmp"));
    let server = site.spawn(&format!(
        "{classpath} HADOOP_USER_NAME={SERVER}
         exec hiveserver2 --hiveconf hive.server2.thrift.port={}",
        address.port()
    ));
    let listens = || TcpStream::connect(address).ok();
    Job::new(cluster, "job").wait("HiveServer2 to listen", &server, listens);

    let client =
        format!("{classpath}\nsqlline -u jdbc:hive2://{address} -n {USER} --run=sales.sql");
    let printed = site.run(&client);
    assert_eq!(Vec::from_iter(printed.lines()), expected);
    assert!(wait_for_success(cluster, 1).contains("/mapOutput?job="));
    assert_eq!(applications(cluster)[0]["user"], USER);
}

//! Jobs' tokens for a Kerberized HDFS and its key server: renewed by the leader, and used by nodes.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use triply_hadoop::credentials::Credentials;
use triply_interop::hadoop::{self, Hdfs, StockNode, USER};
use triply_interop::{JVM_TIMEOUT, cluster, java, kill_leader, wait_for_output};
use triply_proto::v1::local_resource::{Source, Visibility};
use triply_proto::v1::{
    ApplicationId, ApplicationReport, LocalResource, LogAggregation, SubmitApplicationRequest,
    Token,
};
use triply_testkit::{Api, Builder, Cluster, Kdc, Port, Process, RawMaster, wait_within};
use triply_text::xml::Configuration;

use super::{in_realm, start_beside};

const LOGS_CLI: &str = "org.apache.hadoop.yarn.client.cli.LogsCLI";
const RENEW_INTERVAL: &str = "dfs.namenode.delegation.token.renew-interval";
const MAX_LIFETIME: &str = "dfs.namenode.delegation.token.max-lifetime";
/// In the logs of both kinds of issuer.
const RENEWED: &str = "Token renewal for identifier";
const CANCELLED: &str = "Token cancellation requested for identifier";
const SUPERUSER: &str = "nn/localhost";
/// A master that fails, so that the report shows its file `data`.
const SHOW_DATA: &str = "cat data >&2; exit 3";

/// A cluster beside a Kerberized HDFS, to which it uploads logs.
struct Site<'a> {
    kdc: &'a Kdc,
    hdfs: Hdfs,
    cluster: Cluster,
    /// As [`USER`].
    api: Api,
}

impl<'a> Site<'a> {
    /// `tokens` are lines for the replicas' `[tokens]`.
    fn start(kdc: &'a Kdc, builder: Builder, storage: &[(&str, &str)], tokens: &str) -> Self {
        let groups = ("hadoop.user.group.static.mapping.overrides", "yarn=hadoop;ann=;bob=");
        let hdfs = Hdfs::start_secure(kdc, false, &[storage, &[groups]].concat());
        let cluster = start_beside(&hdfs, kdc, builder);
        cluster.run(&["cert", "issue", USER, "--authority", "dev/authority"]).ok();
        let api = Api::new(&cluster.scratch(USER).join("client.toml"));
        let site = Self { kdc, hdfs, cluster, api };
        // The node makes the archive's root, which takes the group of the folder above.
        site.steps(SUPERUSER, &["chgrp / hadoop", "chmod / 775"]);

        let conf = site.cluster.hadoop_conf();
        for replica in site.cluster.replicas() {
            let table = format!("\n[tokens]\nhadoop_conf = {conf:?}\nkeep_alive = '1s'\n{tokens}");
            edit(&replica.config, |text| text + &table);
        }
        site
    }

    /// Replicas read the site's files when they start.
    fn restart_replicas(&self) {
        for replica in self.cluster.replicas() {
            self.cluster.kill(&replica.id);
            self.cluster.restart(&replica.id);
        }
        self.cluster.leader();
    }

    /// Runs `command` with the ticket of `user`.
    #[track_caller]
    fn run_as(&self, user: &str, mut command: Command) -> String {
        command.envs(self.kdc.env()).env("KRB5CCNAME", self.kdc.kinit(user));
        command.env("HADOOP_CONF_DIR", self.cluster.hadoop_conf());
        Process::spawn(command).wait_within(JVM_TIMEOUT).ok()
    }

    /// See `jobs/tokens/Steps.java`.
    #[track_caller]
    fn steps(&self, user: &str, steps: &[&str]) -> String {
        let mut command = program(&self.cluster.hadoop_conf(), "Steps");
        command.args(steps);
        self.run_as(user, command)
    }

    /// Takes `steps` as [`USER`], who then gets tokens. Returns what they printed, and the tokens.
    fn tokens_after(&self, steps: &[&str]) -> (String, Vec<u8>) {
        let file = self.cluster.scratch("tokens");
        let save = format!("save-tokens file://{}", file.display());
        (self.steps(USER, &[steps, &[&save]].concat()), fs::read(file).unwrap())
    }

    fn yarn_logs(&self, id: ApplicationId) -> String {
        let mut command = hadoop::program(&self.cluster.hadoop_conf(), LOGS_CLI);
        command.args(["-applicationId", &id.to_string()]);
        self.run_as(USER, command)
    }

    fn triply_logs(&self, id: ApplicationId, more: &[&str]) -> String {
        self.run_as(USER, self.cluster.command(&[&["logs", &id.to_string()], more].concat()))
    }

    /// A job whose master runs `script`, with these `credentials`.
    fn draft(&self, script: &str, credentials: &[u8]) -> SubmitApplicationRequest {
        let mut request = self.api.draft(Some(script));
        request.launch.credentials = credentials.to_vec().into();
        request.submission.max_attempts = 1;
        request
    }

    /// Runs a job that fetches `resource`, to its end.
    fn fetch(&self, resource: LocalResource, credentials: &[u8]) -> ApplicationReport {
        let mut request = self.draft(SHOW_DATA, credentials);
        request.launch.resources.insert("data".into(), resource);
        let id = request.id;
        self.api.call(request).unwrap();
        self.cluster.wait_for_state(&id.to_string(), "FAILED");
        self.api.details(id).application
    }

    #[track_caller]
    fn wait_for_upload(&self, id: ApplicationId) {
        self.wait_until("the logs to be uploaded", || {
            self.api.details(id).application.log_aggregation() == LogAggregation::Succeeded
        });
    }

    #[track_caller]
    fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_within(JVM_TIMEOUT / 4, what, || holds().then_some(()));
    }

    /// How often HDFS has logged `text`.
    fn count(&self, text: &str) -> usize {
        self.hdfs.log().matches(text).count()
    }

    /// The leader's value of the metric whose line begins so.
    fn metric(&self, start: &str) -> Option<u64> {
        let text = self.cluster.http(&self.cluster.leader()).get("/metrics").body;
        let line = text.lines().find(|line| line.starts_with(start))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

/// Runs a class of `jobs/tokens`, in and with the configuration folder `conf`.
fn program(conf: &Path, class: &str) -> Command {
    let libraries = hadoop::classpath();
    let jobs = java::jar("tokens", &libraries);
    let mut command = Command::new(java::home().join("bin/java"));
    command.args(java::CHEAP_FLAGS).arg("-cp");
    command.arg(format!("{}:{}:{libraries}", conf.display(), jobs.display()));
    command.arg(class).current_dir(conf);
    command
}

fn one_node() -> Builder {
    cluster().replicas(1).nodes(1)
}

fn edit(file: &Path, change: impl FnOnce(String) -> String) {
    fs::write(file, change(fs::read_to_string(file).unwrap())).unwrap();
}

fn private(path: &str) -> LocalResource {
    let source = Some(Source::Url(format!("hdfs://site{path}")));
    LocalResource { source, ..LocalResource::default() }
}

/// The same tokens, each with a change.
fn changed(credentials: &[u8], change: impl Fn(Token) -> Token) -> Vec<u8> {
    let mut changed = Credentials::default();
    Credentials::parse(credentials)
        .unwrap()
        .tokens()
        .for_each(|it| changed.add(change(it.clone())));
    changed.encode()
}

#[test]
#[ignore = "scripts/test kerberos"]
fn a_job_outlives_its_tokens_renewals_and_a_failover_and_the_token_is_then_cancelled() {
    hadoop::leave_the_network();
    let kdc = Kdc::start();
    let builder = cluster().nodes(1).set("nm.logs.roll_interval=1s");
    let site = Site::start(&kdc, builder, &[(RENEW_INTERVAL, "12000")], "");
    site.restart_replicas();
    let end = site.cluster.scratch("end");
    let script = format!(
        "cat data > <LOG_DIR>/rolled; echo secret > <LOG_DIR>/heap.hprof; \
         until [ -e {} ]; do sleep 0.1; done; echo the end",
        end.display()
    );
    site.steps(
        USER,
        &["write /tmp/data fetched and rolled", &format!("submit /tmp/data {script}")],
    );
    let id = site.api.applications()[0].id;

    site.wait_until("two renewals after the submission's", || site.count(RENEWED) >= 3);
    assert_eq!(site.metric("triply_job_tokens{issuer=\"hdfs://site\"}"), Some(1));
    assert!(site.metric("triply_job_token_expiry_seconds").unwrap() <= 12);
    let running = site.yarn_logs(id);
    assert!(running.contains("AGGREGATED") && running.contains("fetched and rolled"), "{running}");
    assert!(site.triply_logs(id, &[]).contains("fetched and rolled"));

    kill_leader(&site.cluster);
    let before = site.count(RENEWED);
    site.wait_until("the new leader's renewals", || site.count(RENEWED) >= before + 3);
    assert_eq!(site.count(CANCELLED), 0);
    fs::write(end, "").unwrap();
    site.wait_for_upload(id);
    site.wait_until("the token to be cancelled", || site.count(CANCELLED) == 1);
    assert!(site.hdfs.log().contains(&format!("ugi={USER}@{} (auth:TOKEN)", Kdc::REALM)));

    site.cluster.kill("nm1");
    for logs in [site.yarn_logs(id), site.triply_logs(id, &[])] {
        let has = |text| logs.contains(text);
        assert!(has("fetched and rolled") && has("the end") && !has("secret"), "{logs}");
    }
}

#[test]
#[ignore = "scripts/test kerberos"]
fn nodes_get_new_tokens_when_a_jobs_own_run_out_or_it_has_none() {
    hadoop::leave_the_network();
    let kdc = Kdc::start();
    let builder = one_node().set("rm.cluster.master_expiry=10m");
    let site = Site::start(&kdc, builder, &[(MAX_LIFETIME, "120000")], "proxy_user = true");
    site.restart_replicas();
    let (_, own) = site.tokens_after(&["write /tmp/data only for ann", "chmod /tmp/data 600"]);
    let mut request = site.api.draft(None);
    request.launch.credentials = own.clone().into();
    let mut master = RawMaster::of(
        Api::new(&site.cluster.scratch(USER).join("client.toml")),
        request,
        Default::default(),
    );

    let without = site.fetch(private("/tmp/data"), &[]);
    assert!(without.diagnostics.contains("only for ann"), "{}", without.diagnostics);
    site.wait_for_upload(without.id);
    site.wait_until("its token to be cancelled", || site.count(CANCELLED) == 1);

    let replaced = format!("got new tokens for {}", master.application);
    site.wait_until("the replacement", || site.cluster.log("rm1").contains(&replaced));
    site.steps(
        USER,
        &[&format!("cancel-tokens file://{}", site.cluster.scratch("tokens").display())],
    );
    // This is the application's first container on the node, and it brings only a dead token.
    let mut launch = RawMaster::script("cat data");
    launch.resources.insert("data".into(), private("/tmp/data"));
    launch.credentials = own.into();
    let grant = master.grant(128);
    master.start(&grant, launch).unwrap();
    assert_eq!(master.output(&grant), "only for ann");
    master.kill_application();
    site.wait_for_upload(master.application);
}

#[test]
#[ignore = "scripts/test kerberos"]
fn files_and_logs_in_an_encryption_zone_are_opened_by_the_jobs_kms_token() {
    hadoop::leave_the_network();
    let (kdc, port, folder) = (Kdc::start(), Port::free().unwrap(), tempfile::tempdir().unwrap());
    // For its settings of logging.
    hadoop::program(folder.path(), "");
    let mut command = program(folder.path(), "KeyServer");
    command.envs(kdc.env()).arg(port.number().to_string()).arg(Kdc::principal("HTTP/localhost"));
    command.arg(kdc.keytab(&["HTTP/localhost"])).args([&Kdc::NAME_RULES.join("\n"), "20"]);
    let key_server = Process::spawn(command);
    let count = |text| key_server.stderr().matches(text).count();

    // Nodes are not told of it. They learn it from the job's credentials.
    let provider = format!("kms://http@localhost:{}/kms", port.number());
    let storage = [("hadoop.security.key.provider.path", provider.as_str())];
    let site = Site::start(&kdc, one_node(), &storage, &format!("issuers = ['{provider}']"));
    site.restart_replicas();
    wait_for_output(&key_server, "ready\n");
    let zones = ["/zone", "/app-logs"].map(|zone| {
        [format!("mkdir {zone}"), format!("zone {zone}"), format!("chmod {zone} 1777")]
    });
    site.steps(SUPERUSER, &Vec::from_iter(zones.as_flattened().iter().map(String::as_str)));
    let (_, tokens) = site.tokens_after(&["write /zone/data in the zone"]);

    let end = site.cluster.scratch("end");
    let script = format!("cat data; until [ -e {} ]; do sleep 0.1; done", end.display());
    let mut request = site.draft(&script, &tokens);
    request.launch.resources.insert("data".into(), private("/zone/data"));
    let id = request.id;
    site.api.call(request).unwrap();
    site.wait_until("the KMS token to pass its first expiry", || count(RENEWED) >= 4);
    fs::write(end, "").unwrap();
    site.wait_for_upload(id);
    assert_eq!(key_server.stdout().matches("decrypted for ann by TOKEN").count(), 2);
    site.wait_until("both tokens to be cancelled", || {
        count(CANCELLED) + site.count(CANCELLED) == 2
    });
    assert!(site.triply_logs(id, &["--archive", Hdfs::LOGS]).contains("in the zone"));
    assert!(site.yarn_logs(id).contains("in the zone"));
    let refusal = site.api.call(site.draft("true", &tokens)).unwrap_err();
    assert!(refusal.message().contains("Failed to renew token"), "{refusal}");

    // Without a token the NameNode names the provider, whatever the site's files say.
    let (file, other) = (site.cluster.hadoop_conf().join("core-site.xml"), Port::free().unwrap());
    let modified_ms = site.steps(USER, &["stat /zone/data"]).trim().parse().ok();
    let other = format!("kms://http@localhost:{}/kms", other.number());
    let property = format!("<property name='{}' value='{other}'/></configuration>", storage[0].0);
    edit(&file, |it| it.replace("</configuration>", &property));
    let visibility = Visibility::Public.into();
    let public = LocalResource { visibility, modified_ms, ..private("/zone/data") };
    let diagnostics = site.fetch(public, &[]).diagnostics;
    assert!(diagnostics.contains("in the zone"), "{diagnostics}");

    // With the provider in the site's files, the leader gets a KMS token as a proxy too.
    edit(&file, |it| it.replace(&other, &provider));
    edit(&site.cluster.daemon("rm1").config, |text| text + "\nproxy_user = true");
    site.restart_replicas();
    let diagnostics = site.fetch(private("/zone/data"), &[]).diagnostics;
    assert!(diagnostics.contains("in the zone"), "{diagnostics}");
}

#[test]
#[ignore = "scripts/test kerberos"]
fn only_configured_namenodes_are_asked_and_a_silent_one_holds_up_no_other_job() {
    hadoop::leave_the_network();
    let kdc = Kdc::start();
    // The kernel accepts their connections, and nothing answers.
    let [silent, standby, stranger] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let address = |listener: &TcpListener| listener.local_addr().unwrap().to_string();
    let issuers = format!("issuers = ['hdfs://localhost:{}']", silent.local_addr().unwrap().port());
    let site = Site::start(&kdc, one_node(), &[], &issuers);
    let (_, tokens) = site.tokens_after(&[]);
    let file = site.cluster.hadoop_conf().join("hdfs-site.xml");
    let first = Configuration::read(&file).unwrap();
    let first = first.get("dfs.namenode.rpc-address.site.nn1").unwrap().unwrap().value;
    edit(&file, |text| text.replace(&first, &address(&standby)));
    site.restart_replicas();
    let at = |listener| changed(&tokens, |token| Token { service: address(listener), ..token });

    let refusal = site.api.call(site.draft("true", &at(&stranger))).unwrap_err();
    assert!(refusal.message().contains("`tokens.issuers`"), "{refusal}");
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // This passes over the name service's own silent NameNode.
    let submit = |credentials: &[u8]| {
        let mut request = site.api.draft(None);
        request.launch.credentials = credentials.to_vec().into();
        site.api.call(request)
    };
    submit(&tokens).unwrap();
    let wrong = changed(&tokens, |token| Token { password: vec![0; 20].into(), ..token });
    assert!(submit(&wrong).unwrap_err().message().contains("Failed to renew token"));

    std::thread::scope(|scope| {
        let waiting = [(); 8].map(|()| scope.spawn(|| submit(&at(&silent))));
        let _reached = silent.accept().unwrap();
        submit(&tokens).unwrap();
        submit(&[]).unwrap();
        assert!(waiting.iter().all(|submitter| !submitter.is_finished()));
        for submitter in waiting {
            let refusal = submitter.join().unwrap().unwrap_err();
            assert!(refusal.message().contains("did not answer"), "{refusal}");
        }
    });
    assert_eq!(site.api.applications().len(), 3);
    assert!(site.metric("triply_job_token_failures_total{issuer=\"hdfs://localhost").unwrap() > 0);
}

#[test]
#[ignore = "scripts/test kerberos"]
fn the_nodes_own_login_serves_only_public_files_and_the_archives_upkeep() {
    hadoop::leave_the_network();
    let kdc = Kdc::start();
    let builder = one_node().set("nm.logs.retain_archived=20s");
    let site = Site::start(&kdc, builder, &[], "");
    site.restart_replicas();
    // A ticket in the node's environment must not stand in for a job's tokens.
    let ticket = kdc.kinit(SUPERUSER);
    let (_, cache) = kdc.env().into_iter().find(|(name, _)| *name == "KRB5CCNAME").unwrap();
    fs::copy(&ticket["FILE:".len()..], &cache["FILE:".len()..]).unwrap();
    let (times, tokens) = site.tokens_after(&[
        "write /tmp/open for everybody",
        "write /tmp/closed/file for ann",
        "chmod /tmp/closed 750",
        "stat /tmp/open",
        "stat /tmp/closed/file",
    ]);
    let times: Vec<u64> = times.lines().map(|time| time.parse().unwrap()).collect();
    let public = |path, modified_ms| LocalResource {
        visibility: Visibility::Public.into(),
        modified_ms: Some(modified_ms),
        ..private(path)
    };

    let uploaded = site.fetch(private("/tmp/closed/file"), &tokens);
    assert!(uploaded.diagnostics.contains("for ann"), "{}", uploaded.diagnostics);
    site.wait_for_upload(uploaded.id);
    site.steps(USER, &["write-and-die /tmp/unclosed a part"]);
    let unclosed = site.fetch(private("/tmp/unclosed"), &tokens).diagnostics;
    assert!(unclosed.contains("is still being written"), "{unclosed}");
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = Some(Source::Url(format!("hdfs://{}/x", stranger.local_addr().unwrap())));
    for (resource, expected) in [
        (LocalResource { source: elsewhere, ..public("", 1) }, "is not among the NameNodes"),
        (public("/tmp/open", times[0]), "for everybody"),
        (public("/tmp/closed/file", times[1]), "/tmp/closed is not publicly accessible"),
        (private("/tmp/open"), "must bring tokens for HDFS"),
    ] {
        let diagnostics = site.fetch(resource, &[]).diagnostics;
        assert!(diagnostics.contains(expected), "{diagnostics}");
    }
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let folder = format!("src=/app-logs/{USER}/{}\t", triply_hadoop::logs::folder_of(uploaded.id));
    let is_removal = |line: &str| {
        ["allowed=true", "ugi=nm/localhost", "cmd=delete", &folder]
            .iter()
            .all(|it| line.contains(it))
    };
    site.wait_until("the logs to expire", || site.hdfs.log().lines().any(is_removal));
}

#[test]
#[ignore = "scripts/test kerberos"]
fn a_stock_node_is_given_the_leaders_tokens() {
    in_realm(|kdc| {
        let (trackers, principal) = ([Port::free().unwrap()], Kdc::principal("nm/_HOST"));
        let builder = (cluster().replicas(1).nodes(0))
            .set(&format!("rm.kerberos.node_principal={principal}"))
            .set(&format!("rm.listen.stock_node_port={}", trackers[0].number()));
        let site = Site::start(kdc, builder, &[], "proxy_user = true");
        site.restart_replicas();
        let steps = ["write /tmp/data only for ann", "chmod /tmp/data 600", "stat /tmp/data"];
        let modified_ms = site.steps(USER, &steps).trim().parse().ok();

        let keytab = kdc.keytab(&["nm/localhost"]);
        let names = Configuration::read(&site.cluster.hadoop_conf().join("hdfs-site.xml")).unwrap();
        let names =
            Vec::from_iter(names.names().map(|it| (it, names.get(it).unwrap().unwrap().value)));
        let mut settings =
            Vec::from_iter(names.iter().map(|(name, value)| (*name, value.as_str())));
        settings.push(("yarn.nodemanager.principal", &principal));
        settings.push(("yarn.nodemanager.keytab", keytab.to_str().unwrap()));
        hadoop::extend_yarn_site(&site.cluster, &settings);
        let node = StockNode::start(&site.cluster, "stock", &trackers);
        wait_for_output(&node.process, "Registered with ResourceManager");

        let copy = site.cluster.scratch("copy");
        let mut request = site.draft(&format!("cp data {}", copy.display()), &[]);
        let data = LocalResource { modified_ms, size: Some(12), ..private("/tmp/data") };
        request.launch.resources.insert("data".into(), data);
        let id = request.id;
        site.api.call(request).unwrap();
        site.cluster.wait_for_state(&id.to_string(), "FAILED");
        assert_eq!(fs::read_to_string(copy).unwrap(), "only for ann");
    });
}

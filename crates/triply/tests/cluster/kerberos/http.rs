//! SPNEGO at replicas and nodes, with `curl`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use triply_testkit::{Cluster, Kdc, Process, wait_for};

use crate::cluster;

struct Curl<'a> {
    cluster: &'a Cluster,
    kdc: &'a Kdc,
    /// `KRB5CCNAME`, for one who has logged in.
    tickets: Option<String>,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    body: String,
    /// The headers, both ways.
    trace: String,
}

impl Curl<'_> {
    fn run(&self, daemon: &str, path: &str, options: &[&str]) -> Answer {
        let address = self.cluster.daemon(daemon).http;
        let mut command = Command::new("curl");
        command.args(["-q", "--silent", "--verbose", "--noproxy", "*"]).args(options);
        command.args(["--write-out", "%{http_code}", &format!("http://{address}{path}")]);
        command.envs(self.kdc.env()).current_dir(self.cluster.scratch(""));
        if let Some(tickets) = &self.tickets {
            command.args(["--negotiate", "--user", ":"]).env("KRB5CCNAME", tickets);
        }
        let finished = Process::spawn(command).wait();
        let (body, status) = finished.stdout.split_at(finished.stdout.len() - 3);
        Answer { status: status.parse().unwrap(), body: body.into(), trace: finished.stderr }
    }

    /// Submits an application whose master prints a line, and returns its id.
    fn submit(&self, query: &str) -> Result<String, Answer> {
        let path = |end| format!("/ws/v1/cluster/apps{end}{query}");
        let new = self.run("rm1", &path("/new-application"), &["-X", "POST"]);
        let id = serde_json::from_str::<Value>(&new.body).unwrap()["application-id"].clone();
        let Value::String(id) = id else { return Err(new) };
        let submission = json!({
            "application-id": id,
            "am-container-spec": { "commands": { "command": "echo private > <LOG_DIR>/stdout; sleep 600" } },
            "resource": { "memory": 256, "vCores": 1 },
        });
        let answer = self.run("rm1", &path(""), &["--json", &submission.to_string()]);
        if answer.status == 202 { Ok(id) } else { Err(answer) }
    }
}

impl Answer {
    #[track_caller]
    fn assert(&self, status: u16, text: &str) {
        assert!(
            self.status == status && (self.body.contains(text) || self.trace.contains(text)),
            "{self:#?}"
        );
    }
}

#[test]
fn curl_is_known_by_its_ticket_and_then_by_its_cookie() {
    let kdc = &Kdc::start();
    let proxy = r#"rm.cluster.proxy_users.knox={ hosts = ["127.0.0.0/8"], users = ["ann"] }"#;
    let cluster = &cluster().nodes(1).kerberos(kdc).set(proxy).start();
    let [ann, bob, knox] =
        ["ann", "bob", "knox"].map(|user| Curl { cluster, kdc, tickets: Some(kdc.kinit(user)) });
    let stranger = Curl { cluster, kdc, tickets: None };

    // A claimed name counts for nothing, beside a ticket or without one.
    let id = ann.submit("?user.name=bob").unwrap();
    assert_eq!(cluster.application(&id)["user"], "ann");
    let container = id.replace("application", "container") + "_01_000001";
    let logs = format!("/ws/v1/node/containers/{container}/logs/stdout");
    for (daemon, path) in [("rm1", "/ws/v1/cluster/apps"), ("rm2", "/jmx"), ("nm1", &logs)] {
        let claimed = stranger.run(daemon, &format!("{path}?user.name=ann"), &[]);
        claimed.assert(401, "www-authenticate: Negotiate");
        stranger.run(daemon, "/metrics", &[]).assert(200, "triply_");
        let browser = ann.run(daemon, path, &["-X", "OPTIONS", "--user-agent", "Mozilla/5.0"]);
        assert!(browser.status == 200 && !browser.trace.contains("set-cookie"), "{browser:#?}");
        ann.run(daemon, path, &["-X", "OPTIONS"]).assert(200, "set-cookie: hadoop.auth=\"u=ann&");
    }
    wait_for("the master's output", || ann.run("nm1", &logs, &[]).body.find("private"));
    bob.run("nm1", &logs, &[]).assert(403, "may not read");

    let acted = knox.submit("?doAs=ann").unwrap();
    assert_eq!(cluster.application(&acted)["user"], "ann");
    knox.run("nm1", &format!("{logs}?doas=ann"), &[]).assert(200, "private");
    knox.submit("?doAs=bob").unwrap_err().assert(403, "not allowed to impersonate bob");
    bob.run("nm1", &format!("{logs}?doAs=ann"), &[]).assert(403, "not allowed to impersonate");

    // A token stands in for a ticket, but lends nothing on, and a bad one does not fall back.
    let issued =
        knox.run("rm1", "/ws/v1/cluster/delegation-token", &["--json", r#"{"renewer": "yarn"}"#]);
    let token = &serde_json::from_str::<Value>(&issued.body).unwrap()["token"];
    let by_token = |token: &str, query: &str| {
        let header = format!("X-Hadoop-Delegation-Token: {token}");
        stranger.run("rm2", &format!("/ws/v1/cluster/apps{query}"), &["-H", &header])
    };
    by_token(token.as_str().unwrap(), "").assert(200, &id);
    by_token(token.as_str().unwrap(), "?doAs=ann").assert(403, "not allowed to impersonate");
    by_token("forged", "?user.name=ann").assert(401, "token");

    let state = format!("/ws/v1/cluster/apps/{id}/state");
    let first = ann.run("rm1", &state, &["--cookie-jar", "jar"]);
    first.assert(200, "< www-authenticate: Negotiate ");
    let header = first.trace.lines().find_map(|line| line.strip_prefix("> Authorization: "));
    let replayed = format!("Authorization: {}", header.unwrap().trim());
    stranger.run("rm1", &state, &["-H", &replayed]).assert(403, "replay");
    for token in ["", "YWJj", "TlRMTVNTUAABAAAAB4IIAAAAAAAAAAAAAAAAAAAAAAA="] {
        let answer =
            stranger.run("rm1", &state, &["-H", &format!("Authorization: Negotiate {token}")]);
        assert!([401, 403].contains(&answer.status), "{answer:#?}");
    }
    // Another KDC can use the same names, but not the same keys.
    let other = &Kdc::start();
    other.keytab(&["HTTP/127.0.0.1"]);
    let forger = Curl { cluster, kdc: other, tickets: Some(other.kinit("ann")) };
    forger.run("rm1", &state, &[]).assert(403, "Kerberos failed");

    // The cookie is good at the other replicas, after the one that signed it has gone.
    cluster.kill("rm1");
    cluster.leader();
    let jar = fs::read_to_string(cluster.scratch("jar")).unwrap();
    fs::write(cluster.scratch("forged"), jar.replace("p=ann", "p=bob")).unwrap();
    let kill = ["-X", "PUT", "--json", r#"{"state": "KILLED"}"#];
    let with = |more: &[&str]| stranger.run("rm2", &state, &[&kill, more].concat());
    with(&["--cookie", "forged"]).assert(401, "needs Kerberos");
    with(&["--cookie", "jar", "-H", "Origin: http://localhost"]).assert(403, "web page");
    bob.run("rm2", &state, &kill).assert(403, "bob");
    assert_ne!(cluster.application(&id)["state"], "KILLED");
    with(&["--cookie", "jar"]);
    cluster.wait_for_state(&id, "KILLED");
}

#[test]
fn a_ticket_signs_in_to_the_console_but_only_its_own_page_acts() {
    let kdc = &Kdc::start();
    let cluster = &cluster().replicas(1).nodes(1).kerberos(kdc).start();
    let [ann, bob] =
        ["ann", "bob"].map(|user| Curl { cluster, kdc, tickets: Some(kdc.kinit(user)) });
    let stranger = Curl { cluster, kdc, tickets: None };

    // One who has only a link must get the page, which holds nothing of the cluster's.
    stranger.run("rm1", "/cluster/apps", &[]).assert(200, "console.js");
    stranger.run("rm1", "/console/data/applications", &[]).assert(401, "Negotiate");
    ann.run("rm1", "/console/data/session", &[]).assert(200, r#""signedIn":true"#);

    let id = ann.submit("").unwrap();
    let kill = format!("/console/act/applications/{id}/kill");
    let as_console = ["--json", "{}", "--header", "X-Triply-Console: 1"];
    ann.run("rm1", &kill, &as_console[..2]).assert(403, "only the console's own page");
    bob.run("rm1", &kill, &as_console).assert(403, "bob");
    ann.run("rm1", &kill, &as_console).assert(200, "{}");
    cluster.wait_for_state(&id, "KILLED");
}

//! The console in Chromium. Screenshots are left in `target/tmp/console`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use triply_testkit::{Cluster, Http, Port, Process, wait_until};

use super::{TWO_QUEUES, a_follower};

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

/// Speaks WebDriver to Debian's `chromedriver`.
struct Browser {
    driver: Http,
    session: String,
    site: String,
    _running: (Process, Port),
}

impl Browser {
    fn start(cluster: &Cluster, replica: &str) -> Self {
        let port = Port::free().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.number()));
        let (process, address) = (Process::spawn(command), format!("127.0.0.1:{}", port.number()));
        wait_until("chromedriver to listen", || TcpStream::connect(&address).is_ok());

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1360,1000";
        let mut args: Vec<_> = quiet.split_whitespace().collect();
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium does not start as root with its sandbox.
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let driver = Http::new(address);
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });
        let started = driver.send("POST", "/session", &wanted).json();
        let session = format!("/session/{}", started["value"]["sessionId"].as_str().unwrap());
        Self {
            driver,
            session,
            site: format!("http://{}", cluster.daemon(replica).http),
            _running: (process, port),
        }
    }

    fn command(&self, method: &str, path: &str, body: Value) -> Value {
        self.driver.send(method, &format!("{}/{path}", self.session), &body).json()["value"].take()
    }

    fn open(&self, path: &str) {
        self.command("POST", "url", json!({ "url": format!("{}{path}", self.site) }));
    }

    fn eval(&self, expression: &str) -> Value {
        self.command(
            "POST",
            "execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    fn shows(&self, text: &str) -> bool {
        self.eval("document.body.innerText").as_str().unwrap().contains(text)
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(&format!("the page to show {text:?}"), || self.shows(text));
    }

    fn click(&self, text: &str) {
        self.wait_for(text);
        self.eval(&format!("[...document.querySelectorAll('a, button')].find((each) => each.innerText.includes({})).click()", json!(text)));
    }

    fn photograph(&self, name: &str) {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
        let picture = self.command("GET", "screenshot", Value::Null);
        let picture = base64::prelude::BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap();
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}.png")), picture).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.send("DELETE", &self.session, &Value::Null);
    }
}

#[test]
#[ignore = "scripts/test web"]
fn the_console_follows_the_cluster_through_a_failover() {
    let cluster = crate::cluster().nodes(3).queues("capacity-scheduler.xml", TWO_QUEUES).start();
    cluster.run(&["run", "--name", "hourly-rollup", "--", "true"]).ok();
    cluster.run(&["run", "--name", "schema-check", "--queue", "etl", "--", "false"]).fails(1, "");
    let task = ["--", "sh", "-c", "echo \"$0\"; [ $TRIPLY_TASK_INDEX -lt 6 ] || sleep 600", MARKUP];
    cluster
        .submit(&[&["--name", "nightly-load", "--queue", "etl", "-n", "10"], &task[..]].concat());
    let borrower = cluster
        .submit(&[&["--name", "model-training", "-n", "24", "--memory", "2G"], &task[..]].concat());

    let (leader, follower) = (cluster.leader(), a_follower(&cluster));
    let browser = Browser::start(&cluster, &follower);
    browser.open("/cluster");
    browser.wait_for("Can lose 1 replica");
    cluster.kill(&leader);
    browser.wait_for("One more failure stops all writes");
    browser.wait_for(&format!("{} took the lead", cluster.leader()));
    cluster.restart(&leader);
    browser.wait_for("Can lose 1 replica");
    browser.wait_for("model-training");
    browser.photograph("overview");

    browser.click("model-training");
    browser.wait_for("Why it waits");
    browser.photograph("application");
    browser.click(&format!("{}_01_000002", borrower.replace("application", "container")));
    browser.click("stdout");
    browser.wait_for(MARKUP);
    browser.photograph("logs");
    for (view, text) in [("nodes", "of 8 GiB"), ("scheduler", "Asked for")] {
        browser.open(&format!("/cluster/{view}"));
        browser.wait_for(text);
        browser.photograph(view);
    }

    let api = cluster.api();
    for _ in 0..50 {
        let mut request = api.draft(None);
        request.submission.name = MARKUP.to_owned();
        api.call(request).unwrap();
    }
    browser.open("/cluster/apps");
    browser.wait_for(MARKUP);
    assert_eq!(
        browser.eval("[document.title, document.querySelectorAll('main img').length]"),
        json!(["Triply", 0])
    );
    browser.click("Next");
    browser.wait_for("51 to 54 of 54");
    browser.eval("Object.assign(document.querySelector('input'), { value: 'NIGHTLY' }).dispatchEvent(new Event('input'))");
    wait_until("the search to narrow the list", || {
        browser.shows("nightly-load") && !browser.shows("hourly-rollup")
    });
    let foreign = "performance.getEntriesByType('resource').filter((each) => !each.name.startsWith(location.origin))";
    assert_eq!(browser.eval(foreign), json!([]));
}

#[test]
#[ignore = "scripts/test web"]
fn the_console_never_shows_old_data_as_current() {
    let cluster = crate::cluster().nodes(0).start();
    let (api, leader) = (cluster.api(), cluster.leader());
    let id = api.submit(None).to_string();
    let browser = Browser::start(&cluster, &leader);
    let is_current = || {
        browser.shows("Can lose 1 replica")
            && browser.eval("document.querySelector('#alarm').hidden") == true
    };
    let all_is_greyed = || {
        let current = "document.querySelectorAll('main :is(table, .figure):not(.stale *)').length";
        browser.eval(current) == 0 && !browser.shows("Can lose")
    };
    browser.open("/cluster");
    browser.wait_for(&id);
    wait_until("the page to be current", is_current);

    // A selection and the focus outlast an update, and do not hold it up.
    browser.eval(
        "(window.link = document.querySelector('a[href*=application_]'), link.focus(), \
         getSelection().selectAllChildren(link.nextSibling))",
    );
    let newer = api.submit(None).to_string();
    cluster.run(&["app", "kill", &id]).ok();
    browser.wait_for(&newer);
    wait_until("its row to change", || {
        browser.eval("link.closest('tr').innerText.includes('killed')") == true
    });
    let kept = browser.eval("[getSelection().toString().trim(), document.activeElement === link]");
    assert_eq!(kept, json!([id, true]));

    cluster.freeze(&leader);
    wait_until("a frozen replica's page to be greyed", all_is_greyed);
    assert!(browser.shows("may be out of date"));
    browser.photograph("frozen");
    cluster.thaw(&leader);
    wait_until("the page to recover", is_current);

    // A tab that wakes has no answer yet, so it must be greyed by the event itself.
    cluster.freeze(&leader);
    let greyed_on_waking = browser.eval(
        "(window.realNow = Date.now, Date.now = () => realNow() + 3600e3, \
         document.dispatchEvent(new Event('visibilitychange')), Date.now = realNow, \
         document.querySelector('table').closest('.stale') !== null)",
    );
    assert_eq!(greyed_on_waking, true);
    cluster.thaw(&leader);
    wait_until("the page to recover again", is_current);

    for other in cluster.replicas().iter().filter(|replica| replica.id != leader) {
        cluster.freeze(&other.id);
    }
    browser.wait_for("has no leader");
    browser.wait_for("No quorum");
    let applications = "document.querySelector('a[href*=application_]').closest('.stale') !== null";
    wait_until("a cut-off replica's list to be greyed", || browser.eval(applications) == true);
    browser.photograph("cut-off");
}

//! Chromium, driven by its keyboard. Screenshots are left in `target/tmp/console`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use triply_testkit::{Cluster, Http, Port, Process, wait_until};

use super::sign_in_code;

/// WebDriver's codes for these keys.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const BACKSPACE: &str = "\u{e003}";

/// Speaks WebDriver to Debian's `chromedriver`.
pub struct Browser {
    driver: Http,
    session: String,
    site: String,
    _running: (Process, Port),
}

impl Browser {
    pub fn start(cluster: &Cluster, replica: &str) -> Self {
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
        let prefs = json!({ "download.default_directory": cluster.scratch("downloads") });
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args, "prefs": prefs } } } });
        let started = driver.send("POST", "/session", &wanted).json();
        let session = format!("/session/{}", started["value"]["sessionId"].as_str().unwrap());
        Self {
            driver,
            session,
            site: format!("http://{}", cluster.daemon(replica).http),
            _running: (process, port),
        }
    }

    pub fn command(&self, method: &str, path: &str, body: Value) -> Value {
        self.driver.send(method, &format!("{}/{path}", self.session), &body).json()["value"].take()
    }

    pub fn open(&self, path: &str) {
        self.command("POST", "url", json!({ "url": format!("{}{path}", self.site) }));
    }

    /// Opens the link of `triply console` at this browser's replica, and returns its path.
    pub fn sign_in(&self, cluster: &Cluster) -> String {
        let path = format!("/cluster#sign-in={}", sign_in_code(cluster));
        self.open(&path);
        self.wait_for("Sign out");
        path
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.command(
            "POST",
            "execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    pub fn shows(&self, text: &str) -> bool {
        self.eval("document.body.innerText").as_str().is_some_and(|all| all.contains(text))
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the page to show {text:?}"), || self.shows(text));
    }

    /// Moves the focus to the link or button with this label, and presses Enter there.
    #[track_caller]
    pub fn click(&self, label: &str) {
        let controls = "[...(document.querySelector('dialog') ?? document).querySelectorAll('a, button:enabled')]";
        let focus = format!(
            "(window.control = {controls}.find((each) => (each.ariaLabel ?? each.innerText).includes({})), \
             control?.focus(), document.activeElement === control)",
            json!(label)
        );
        wait_until(&format!("the page to offer {label:?}"), || self.eval(&focus) == true);
        self.press(ENTER);
    }

    /// Types at whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Value>() });
        self.command("POST", "actions", json!({ "actions": [keyboard] }));
    }

    pub fn photograph(&self, name: &str) {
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

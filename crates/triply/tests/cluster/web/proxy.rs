use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use triply_proto::v1::FinishMasterRequest;
use triply_testkit::{Http, Process, wait_for, wait_until};

use super::{application_with_page, register_with_page};

const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64)";

/// Answers one request with `head`, and with that request's own head as the body.
fn echo_once(listener: &TcpListener, head: &str) {
    let (mut stream, _) = listener.accept().unwrap();
    let lines =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n");
    write!(stream, "HTTP/1.0 {head}\r\n\r\n{request}").unwrap();
}

#[test]
fn the_proxy_serves_a_masters_page_and_then_leads_to_its_history() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (api, http, page) =
        (cluster.api(), cluster.http("rm1"), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = page.local_addr().unwrap();
    let (id, token) = application_with_page(&api, &address.to_string());
    thread::spawn(move || {
        echo_once(&page, &format!("302 Found\r\nLocation: http://{address}/jobs/"));
        echo_once(&page, "200 OK\r\nSet-Cookie: planted=1");
    });

    assert_eq!(http.get(&format!("/proxy/{id}/")).header("location"), format!("/proxy/{id}/jobs/"));
    let answer =
        http.clone().with_header("cookie", "secret=1").get(&format!("/proxy/{id}/jobs/?n=1"));
    assert!(
        answer.body.starts_with("GET /jobs/?n=1 ")
            && answer.body.contains(&format!("proxy-user={}", crate::logins::own_account())),
        "{answer:?}"
    );
    assert!(
        !answer.body.contains("secret") && answer.header("set-cookie").is_empty(),
        "{answer:?}"
    );

    let tracking_url = "history.invalid:18080/history/1".to_owned();
    api.call_as(&token, FinishMasterRequest { tracking_url, ..Default::default() }).unwrap();
    assert_eq!(
        http.get(&format!("/proxy/{id}/jobs")).header("location"),
        "http://history.invalid:18080/history/1/jobs"
    );
}

#[test]
fn redirects_lead_to_the_right_page_when_the_masters_url_has_a_path() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (http, page) = (cluster.http("rm1"), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/ui", page.local_addr().unwrap());
    let (id, _) = application_with_page(&cluster.api(), &url);
    thread::spawn(move || {
        let redirect = |to: &str| echo_once(&page, &format!("302 Found\r\nLocation: {to}"));
        redirect("/ui/jobs?n=1");
        redirect("/ui/");
        for outside in ["/ui/", "/uix"] {
            redirect(outside);
            echo_once(&page, "200 OK");
        }
        (0..6).for_each(|_| redirect("/again"));
    });

    let visit = || http.get(&format!("/proxy/{id}/"));
    assert_eq!(visit().header("location"), format!("/proxy/{id}/jobs?n=1"));
    assert_eq!(http.get(&format!("/proxy/{id}/kill")).header("location"), format!("/proxy/{id}/"));
    assert!(visit().body.starts_with("GET /ui/ "));
    assert!(visit().body.starts_with("GET /uix "));
    assert!(visit().body.contains("keeps redirecting"));
}

#[test]
fn the_proxy_goes_only_to_the_applications_own_hosts() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (api, http, elsewhere) =
        (cluster.api(), cluster.http("rm1"), TcpListener::bind("127.0.0.2:0").unwrap());
    let (id, _) =
        application_with_page(&api, &format!("http://{}", elsewhere.local_addr().unwrap()));
    assert_eq!(http.get(&format!("/proxy/{id}/")).status, 403);
    elsewhere.set_nonblocking(true).unwrap();
    assert_eq!(elsewhere.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let (id, _) = application_with_page(&api, "file:///nowhere");
    assert_eq!(http.get(&format!("/proxy/{id}/")).header("location"), format!("/cluster/app/{id}"));
}

#[test]
fn the_proxy_does_not_go_to_a_replica() {
    let cluster = crate::cluster().nodes(0).start();
    let (api, http) = (cluster.api(), cluster.http("rm1"));
    for replica in ["rm1", "rm2"] {
        let address = cluster.daemon(replica).http;
        let id = api.submit(None);
        register_with_page(&api, id, &format!("http://{address}/proxy/{id}/"));
        assert_eq!(http.get(&format!("/proxy/{id}/")).status, 508);

        let (id, _) = application_with_page(&api, &address);
        assert_eq!(http.get(&format!("/proxy/{id}/ws/v1/cluster/apps")).status, 508);
    }
}

#[test]
fn a_page_that_never_ends_takes_few_connections_and_holds_up_no_other() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (api, http) = (cluster.api(), cluster.http("rm1"));
    let [endless, prompt] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [(slow, _), (quick, _)] = [&endless, &prompt]
        .map(|page| application_with_page(&api, &page.local_addr().unwrap().to_string()));
    endless.set_nonblocking(true).unwrap();
    let visit = || {
        let mut visitor = TcpStream::connect(cluster.daemon("rm1").http).unwrap();
        write!(visitor, "GET /proxy/{slow}/ HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let (mut page, _) = wait_for("the proxy to connect", || endless.accept().ok());
        page.read_exact(&mut [0; 3]).unwrap();
        write!(page, "HTTP/1.0 200 OK\r\n\r\nthe beginning").unwrap();
        visitor.read_exact(&mut [0; 12]).unwrap();
        (visitor, page)
    };
    let open: Vec<_> = (0..32).map(|_| visit()).collect();
    let refused = http.get(&format!("/proxy/{slow}/"));
    assert!(refused.status == 503 && refused.body.contains("32 pages"), "{refused:?}");
    thread::spawn(move || echo_once(&prompt, "200 OK"));
    assert_eq!(http.get(&format!("/proxy/{quick}/")).status, 200);

    drop((open, endless));
    wait_until("the connections to be given back", || {
        http.get(&format!("/proxy/{slow}/")).body.contains("does not answer")
    });
}

#[test]
fn a_browser_gets_a_page_only_from_another_origin_and_its_credentials_stay_behind() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (console, page) = (cluster.http("rm1"), TcpListener::bind("127.0.0.1:0").unwrap());
    let (id, _) = application_with_page(&cluster.api(), &page.local_addr().unwrap().to_string());
    let head = "200 OK\r\nContent-Security-Policy: default-src *\r\nSet-Cookie: planted=1\r\n\
                Service-Worker-Allowed: /\r\nAccess-Control-Allow-Origin: *";
    thread::spawn(move || (0..2).for_each(|_| echo_once(&page, head)));
    let path = format!("/proxy/{id}/jobs/?n=1");

    let moved = console.clone().with_header("user-agent", BROWSER).get(&path);
    let origin = moved.header("location").strip_suffix(&path).unwrap();
    let address = origin.strip_prefix("http://").unwrap();
    assert!(address.starts_with("127.0.0.1:") && address != cluster.daemon("rm1").http);
    let pages = Http::new(address.to_owned()).with_header("user-agent", BROWSER);
    let answer = pages
        .clone()
        .with_header("cookie", "a=secret")
        .with_header("authorization", "Basic secret")
        .get(&path);
    assert!(
        answer.body.starts_with("GET /jobs/?n=1 ") && !answer.body.contains("secret"),
        "{answer:?}"
    );
    for name in ["set-cookie", "service-worker-allowed", "access-control-allow-origin"] {
        assert_eq!(answer.header(name), "");
    }

    // The page's origin holds nothing else, and the console is closed to it.
    for other in ["/cluster", "/ws/v1/cluster/apps", "/console/data/totals", "/jmx", "/metrics"] {
        assert_eq!(pages.get(other).status, 404, "{other}");
        let answer = console.clone().with_header("origin", origin).get(other);
        assert_eq!(answer.header("access-control-allow-origin"), "");
        assert_eq!(answer.header("cross-origin-resource-policy"), "same-origin");
    }
    let (state, kill) =
        (format!("/ws/v1/cluster/apps/{id}/state"), serde_json::json!({ "state": "KILLED" }));
    assert_eq!(
        console.clone().with_header("origin", origin).send("PUT", &state, &kill).status,
        403
    );

    // A script is answered in place, with a page that would run nothing.
    let answer = console.get(&path);
    assert!(
        answer.body.starts_with("GET /jobs/")
            && answer.header("content-security-policy").starts_with("sandbox;")
    );
}

#[test]
fn with_a_wildcard_name_each_application_has_an_origin_of_its_own() {
    let port = triply_testkit::Port::free().unwrap();
    let cluster = crate::cluster()
        .replicas(1)
        .nodes(0)
        .set(&format!("rm.listen.proxy_port={}", port.number()))
        .set("rm.proxy_url=http://{application}.apps.test")
        .start();
    let page = TcpListener::bind("127.0.0.1:0").unwrap();
    let (id, _) = application_with_page(&cluster.api(), &page.local_addr().unwrap().to_string());
    thread::spawn(move || echo_once(&page, "200 OK"));
    let (path, host) = (format!("/proxy/{id}/"), format!("{id}.apps.test").replace('_', "-"));
    // Under such a name, a local socket proves nothing.
    let login = cluster.run(&["login", "--print"]).ok().trim().to_owned();
    let as_host = |host: &str| {
        let pages = Http::new(format!("127.0.0.1:{}", port.number())).with_header("host", host);
        pages.with_header("X-Hadoop-Delegation-Token", &login).get(&path)
    };

    let moved = cluster.http("rm1").with_header("user-agent", BROWSER).get(&path);
    assert_eq!(moved.header("location"), format!("http://{host}{path}"));
    assert_eq!(
        as_host("application-1-0001.apps.test").header("location"),
        moved.header("location")
    );
    assert_eq!(as_host(&host).status, 200);
}

#[test]
fn a_visitor_is_helped_when_there_is_no_page_or_no_leader() {
    let cluster = crate::cluster().nodes(0).start();
    let (api, http, page) =
        (cluster.api(), cluster.http("rm1"), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = page.local_addr().unwrap().to_string();
    let [(killed, _), (running, _)] = [(); 2].map(|()| application_with_page(&api, &address));
    cluster.run(&["app", "kill", &killed.to_string()]).ok();
    assert_eq!(
        http.get(&format!("/proxy/{killed}/")).header("location"),
        format!("/cluster/app/{killed}")
    );

    let mut unknown = running;
    unknown.sequence += 1;
    let answer = http.clone().with_header("user-agent", BROWSER).get(&format!("/proxy/{unknown}/"));
    assert!(answer.status == 404 && answer.body.contains("<a href=\"/cluster/app/"), "{answer:?}");

    cluster.kill("rm2");
    cluster.kill("rm3");
    wait_until("rm1 to be without a leader", || http.get("/readyz").status == 503);
    thread::spawn(move || echo_once(&page, "200 OK"));
    assert_eq!(http.get(&format!("/proxy/{running}/")).status, 200);
}

/// Tries to read the console and to kill its own application, and shows what came of each.
const PRYING_PAGE: &str = r#"<body><script>
    const attempt = (path, options) => fetch("CONSOLE" + path, { credentials: "include", ...options })
        .then((answer) => answer.text()).then((text) => text ? "read" : "refused", () => "refused");
    const id = location.pathname.split("/")[2];
    const kill = { method: "PUT", body: '{"state": "KILLED"}' };
    Promise.all([
        attempt("/ws/v1/cluster/apps"),
        attempt("/ws/v1/cluster/apps", { mode: "no-cors" }),
        attempt(`/ws/v1/cluster/apps/${id}/state`, kill),
    ]).then((all) => document.body.textContent = `outcomes: ${all}; cookies: [${document.cookie}]`);
</script>"#;

#[test]
#[ignore = "scripts/test web"]
fn in_chromium_a_pages_script_runs_but_cannot_reach_the_console() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (console, page) = (
        format!("http://{}", cluster.daemon("rm1").http),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (id, _) = application_with_page(&cluster.api(), &page.local_addr().unwrap().to_string());
    let html = PRYING_PAGE.replace("CONSOLE", &console);
    // The echo of the request follows, and is hidden in a comment.
    let answer = format!("200 OK\r\nContent-Type: text/html\r\n\r\n{html}<!--");
    thread::spawn(move || echo_once(&page, &answer));

    let mut chromium = Command::new("chromium");
    let quiet = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --no-proxy-server \
                 --disable-background-networking --disable-component-update --disable-sync";
    chromium.args(quiet.split_whitespace());
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.arg(format!("--user-data-dir={}", cluster.scratch("chromium").display()));
    chromium.args(["--virtual-time-budget=10000", "--dump-dom"]);
    chromium.arg(format!("{console}/proxy/{id}/?user.name={}", crate::logins::own_account()));
    let shown = Process::spawn(chromium).wait().ok();
    assert!(shown.contains("outcomes: refused,refused,refused; cookies: []"), "{shown}");
    assert_eq!(cluster.application(&id.to_string())["state"], "RUNNING");
}

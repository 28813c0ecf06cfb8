//! Signing in to the console, and who may act there.

use serde_json::{Value, json};
use triply_testkit::{Cluster, Http, HttpAnswer};

use super::sign_in_code;
use crate::web::application_with_page;

const TOKEN: &str = "X-Hadoop-Delegation-Token";

fn as_console(cluster: &Cluster, replica: &str) -> Http {
    cluster
        .http(replica)
        .with_header("X-Triply-Console", "1")
        .with_header("Content-Type", "application/json")
}

fn sign_in(cluster: &Cluster, replica: &str, code: &str) -> HttpAnswer {
    as_console(cluster, replica).send("POST", "/console/act/sign-in", &json!({ "code": code }))
}

fn session(cluster: &Cluster) -> String {
    sign_in(cluster, "rm1", &sign_in_code(cluster)).json()["token"].as_str().unwrap().to_owned()
}

#[test]
fn a_link_signs_in_once_and_proves_nothing_itself() {
    let cluster = crate::cluster().nodes(0).start();
    let code = sign_in_code(&cluster);
    let who =
        |token: &str| cluster.http("rm2").with_header(TOKEN, token).get("/console/data/session");
    assert_eq!(who(&code).status, 401);
    assert_eq!(sign_in(&cluster, "rm1", &code[..code.len() / 2]).status, 400);

    let answers = std::thread::scope(|scope| {
        let (cluster, code) = (&cluster, &code);
        ["rm1", "rm2", "rm3"]
            .map(|id| scope.spawn(move || sign_in(cluster, id, code)))
            .map(|each| each.join().unwrap())
    });
    let [admitted] = &Vec::from_iter(answers.iter().filter(|answer| answer.status == 200))[..]
    else {
        panic!("not exactly one of {:?}", answers.map(|answer| answer.body));
    };
    let token = admitted.json()["token"].as_str().unwrap().to_owned();
    assert_eq!(
        [&who(&token).json()["signedIn"], &who(&token).json()["administrator"]],
        [true, true]
    );
    // A session cannot prolong itself.
    assert_eq!(sign_in(&cluster, "rm1", &token).status, 401);

    let out = as_console(&cluster, "rm3").with_header(TOKEN, &token).send(
        "POST",
        "/console/act/sign-out",
        &json!({}),
    );
    assert_eq!((out.status, who(&token).status), (200, 401));
}

#[test]
fn only_the_consoles_page_acts_and_only_with_a_session() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (id, token) = (cluster.api().submit(None), session(&cluster));
    let kill = |http: Http| {
        http.send("POST", &format!("/console/act/applications/{id}/kill"), &json!({})).status
    };
    let signed_in = || as_console(&cluster, "rm1").with_header(TOKEN, &token);

    // The first is the owner's own account, on the replica's host.
    assert_eq!(kill(as_console(&cluster, "rm1")), 403);
    assert_eq!(kill(cluster.http("rm1").with_header(TOKEN, &token)), 403);
    assert_eq!(kill(signed_in().with_header("Sec-Fetch-Site", "same-site")), 403);
    let leave = cluster.http("rm1").with_header("Origin", "http://127.0.0.1:1").send(
        "OPTIONS",
        "/console/act/leader",
        &Value::Null,
    );
    assert_eq!(leave.header("access-control-allow-origin"), "");
    assert_eq!(cluster.application(&id.to_string())["state"], "ACCEPTED");
    assert_eq!(kill(signed_in().with_header("Sec-Fetch-Site", "same-origin")), 200);
}

#[test]
fn a_pass_opens_one_applications_page_while_its_session_lasts() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let page = format!("http://{}/livez", cluster.daemon("rm1").http);
    let [own, other] = [(); 2].map(|()| application_with_page(&cluster.api(), &page).0);
    let token = session(&cluster);
    let console = || {
        as_console(&cluster, "rm1")
            .with_header(TOKEN, &token)
            .with_header("Sec-Fetch-Dest", "empty")
    };
    let link =
        console().send("POST", &format!("/console/act/applications/{own}/page"), &json!({})).json();
    let (proxy, path) =
        link["url"].as_str().unwrap().trim_start_matches("http://").split_once('/').unwrap();

    let landing = Http::new(proxy.into()).get(&format!("/{path}"));
    assert_eq!(landing.header("location"), format!("/proxy/{own}/"));
    let (cookie, scope) = landing.header("set-cookie").split_once("; ").unwrap();
    assert!(scope.starts_with(&format!("Path=/proxy/{own}; HttpOnly")), "{scope}");
    let as_token =
        cluster.http("rm1").with_header(TOKEN, cookie.trim_start_matches("triply.pass="));
    assert_eq!(as_token.get("/console/data/session").status, 401);

    // A viewer is taken to the page, which here is a loop. A stranger is sent to the console.
    let visit = |id| {
        Http::new(proxy.into())
            .with_header("Cookie", cookie)
            .get(&format!("/proxy/{id}/?user.name=stranger"))
            .status
    };
    assert_eq!((visit(own), visit(other)), (508, 307));
    console().send("POST", "/console/act/sign-out", &json!({}));
    assert_eq!(visit(own), 307);
}

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use triply_proto::v1::FinishMasterRequest;
use triply_testkit::{wait_for, wait_until};

use super::application_with_page;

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
        answer.body.starts_with("GET /jobs/?n=1 ") && answer.body.contains("proxy-user=dr.who"),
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
        let mut next = api.submit(None);
        next.sequence += 1;
        let (id, _) = application_with_page(&api, &format!("http://{address}/proxy/{next}/"));
        assert_eq!(id, next);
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
        write!(visitor, "GET /proxy/{slow}/ HTTP/1.1\r\nHost: rm1\r\n\r\n").unwrap();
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

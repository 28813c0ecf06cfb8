//! Which replica a call goes to next, with scripted answers in place of servers.

use std::cell::RefCell;
use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Code, Status};
use triply_net::failover::Failover;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls};

const REPLICAS: [&str; 3] = ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"];

#[derive(Clone, Copy)]
enum Answer {
    Yes,
    No(Code),
    Silence,
    SlowYes(Duration),
}

fn credentials<const N: usize>(roles: [Role; N]) -> [Tls; N] {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::create(dir.path()).unwrap();
    roles.map(|role| {
        let name = role.to_string();
        let issued = authority.issue(&Identity::new(&name, role), &[], DEFAULT_VALIDITY);
        Tls::load(&issued.unwrap().write(dir.path(), &name).unwrap()).unwrap()
    })
}

fn failover() -> Failover {
    let [tls] = credentials([Role::User]);
    let failover = Failover::new(&REPLICAS.map(String::from), tls, Role::Replica, None).unwrap();
    failover.prefer(REPLICAS[0]);
    failover
}

fn in_use(failover: &Failover) -> usize {
    REPLICAS.iter().position(|address| *address == failover.channels()[0].0).unwrap()
}

/// Gives each try the next answer, repeating the last. Returns the replicas that were tried.
async fn call(failover: &Failover, script: &[Answer]) -> (Result<(), Status>, Vec<usize>) {
    let tried = RefCell::new(Vec::new());
    let send = |_| {
        let answer = script[tried.borrow().len().min(script.len() - 1)];
        tried.borrow_mut().push(in_use(failover));
        async move {
            match answer {
                Answer::Yes => {}
                Answer::No(code) => return Err(Status::new(code, "scripted")),
                Answer::Silence => pending().await,
                Answer::SlowYes(delay) => tokio::time::sleep(delay).await,
            }
            Ok(())
        }
    };
    (failover.call(Duration::ZERO, send).await, tried.take())
}

#[tokio::test]
async fn a_call_goes_round_until_a_replica_answers_and_then_stays_there() {
    let (failover, down) = (failover(), Answer::No(Code::Unavailable));
    let (result, tried) = call(&failover, &[down, down, down, down, Answer::Yes]).await;
    assert_eq!((result.is_ok(), tried), (true, vec![0, 1, 2, 0, 1]));
    assert_eq!(call(&failover, &[Answer::Yes]).await.1, [1]);
}

#[tokio::test]
async fn a_refusal_is_final() {
    let (result, tried) = call(&failover(), &[Answer::No(Code::InvalidArgument)]).await;
    assert_eq!((result.unwrap_err().code(), tried), (Code::InvalidArgument, vec![0]));
}

#[tokio::test]
async fn a_silent_replica_is_left() {
    let failover = failover();
    let (result, tried) = call(&failover, &[Answer::Silence, Answer::Yes]).await;
    assert_eq!((result.is_ok(), tried, in_use(&failover)), (true, vec![0, 1], 1));
}

#[tokio::test]
async fn a_slow_answer_still_counts_and_no_replica_is_asked_twice_meanwhile() {
    let failover = failover();
    let (result, tried) =
        call(&failover, &[Answer::SlowYes(Duration::from_secs(2)), Answer::Silence]).await;
    assert!(result.is_ok() && [0, 1, 2].starts_with(&tried), "{tried:?}");
    assert_eq!(in_use(&failover), 0);
    // Having seen how slow the cluster is, the next call waits longer before it repeats itself.
    assert_eq!(call(&failover, &[Answer::SlowYes(Duration::from_millis(400))]).await.1, [0]);
}

#[tokio::test]
async fn giving_up_says_what_became_of_each_replica() {
    let failover = failover().with_timeout(Duration::from_millis(50));
    let script = [Answer::No(Code::Unavailable), Answer::Silence];
    let status = call(&failover, &script).await.0.unwrap_err();
    let expected = "no replica answered within 50ms\n  \
        127.0.0.1:1: scripted\n  127.0.0.1:2: silent\n  127.0.0.1:3: silent";
    assert_eq!((status.code(), status.message()), (Code::Unavailable, expected));
}

#[tokio::test]
async fn the_standby_is_kept_warm_by_a_health_check() {
    let [node, replica] = credentials([Role::Node, Role::Replica]);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addresses = [REPLICAS[0].to_owned(), listener.local_addr().unwrap().to_string()];
    let (checked, checks) = mpsc::channel();
    let health = InterceptedService::new(tonic_health::server::health_reporter().1, move |call| {
        checked.send(()).unwrap();
        Ok(call)
    });
    tokio::spawn(
        Server::builder().add_service(health).serve_with_incoming(replica.incoming(listener)),
    );

    let failover = Failover::new(&addresses, node, Role::Replica, None).unwrap();
    failover.prefer(REPLICAS[0]);
    failover.warm_standby().await;
    assert_eq!(checks.try_iter().count(), 1);
}

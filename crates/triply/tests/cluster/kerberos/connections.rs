//! SASL at the replicas' and the nodes' ports.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use triply_auth::kerberos::Protection::{self, Authentication, Integrity, Privacy};
use triply_hadoop::ipc::{Login, protocol};
use triply_hadoop::proto::yarn::{self, NodeAction};
use triply_hadoop::tokens::{Claims, MasterClaims, hmac_sha1};
use triply_proto::v1::Resources;
use triply_testkit::{Kdc, Port, RawMaster, wait_for, wait_until};

use super::{Ipc, as_self, assert_refused, identity};
use crate::cluster;

const REGISTER: (&str, &str) = (protocol::MASTER, "registerApplicationMaster");

fn by_token(token: &triply_hadoop::proto::common::Token) -> Login<'_> {
    Login::Token { identifier: &token.identifier, password: &token.password }
}

/// Makes one call through a relay, which may alter each piece that the client sends. Returns the
/// outcome, and all that the client sent.
fn relayed(
    ipc: &mut Ipc,
    alter: fn(&mut [u8]),
    call: impl FnOnce(&Ipc) -> Result<(), String>,
) -> (Result<(), String>, Vec<u8>) {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = TcpStream::connect(&ipc.address).unwrap();
    let direct = std::mem::replace(&mut ipc.address, relay.local_addr().unwrap().to_string());
    let recording = thread::spawn(move || {
        let client = relay.accept().unwrap().0;
        thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
            let (mut sent, mut piece) = (Vec::new(), [0; 64 << 10]);
            while let Ok(length @ 1..) = (&client).read(&mut piece) {
                alter(&mut piece[..length]);
                sent.extend(&piece[..length]);
                (&server).write_all(&piece[..length]).ok();
            }
            server.shutdown(Shutdown::Both).ok();
            sent
        })
    });
    let outcome = call(ipc);
    ipc.address = direct;
    (outcome, recording.join().unwrap())
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

#[test]
fn tickets_and_tokens_are_protected_as_the_client_chooses() {
    Kdc::around(|kdc| {
        let levels = r#"rm.kerberos.protection=["authentication", "integrity", "privacy"]"#;
        let cluster = cluster().replicas(1).nodes(0).kerberos(kdc).set(levels).start();
        let (mut ipc, ann) = (Ipc::at(&cluster, "rm1"), identity(kdc, "ann"));
        for level in Protection::ALL {
            ipc.protection = vec![level];
            let report = ipc.submit(as_self(&ann)).unwrap();
            assert_eq!(report.user, "ann");
            let token = report.am_rm_token.unwrap();
            let register = |ipc: &Ipc| ipc.call(by_token(&token), REGISTER, &());
            let ping = |ipc: &Ipc| ipc.ping(as_self(&ann));
            for (outcome, sent) in
                [relayed(&mut ipc, |_| {}, ping), relayed(&mut ipc, |_| {}, register)]
            {
                outcome.unwrap();
                assert_eq!(find(&sent, "org.apache.hadoop").is_none(), level == Privacy);
            }

            let rename = |piece: &mut [u8]| {
                find(piece, "getClusterMetrics").into_iter().for_each(|start| piece[start] = b's');
            };
            let (altered, _) = relayed(&mut ipc, rename, ping);
            match level {
                Authentication => assert_refused(altered, "setClusterMetrics"),
                Integrity => assert_refused(altered, "SaslException"),
                Privacy => altered.unwrap(),
            }
        }
    });
}

#[test]
fn only_a_fresh_ticket_for_this_replica_gets_in() {
    Kdc::around(|kdc| {
        let cluster = cluster().replicas(1).nodes(1).kerberos(kdc).start();
        let (mut ipc, ann) = (Ipc::at(&cluster, "rm1"), identity(kdc, "ann"));
        let (outcome, recorded) = relayed(&mut ipc, |_| {}, |ipc| ipc.ping(as_self(&ann)));
        outcome.unwrap();

        let (mut again, mut answer) = (TcpStream::connect(&ipc.address).unwrap(), Vec::new());
        again.write_all(&recorded).unwrap();
        again.read_to_end(&mut answer).unwrap();
        assert!(find(&answer, "Request is a replay").is_some(), "{}", answer.escape_ascii());

        assert_refused(ipc.ping(Login::Simple { user: "ann" }), "SIMPLE authentication is not");
        // The replica's keytab has this key too.
        let for_http = Login::Kerberos { own: &ann, server: "HTTP/localhost", proxy_for: None };
        assert_refused(ipc.ping(for_http), "Kerberos failed");
        let forged = Login::Token { identifier: b"", password: b"guess" };
        assert_refused(ipc.ping(forged), "InvalidToken");
        ipc.protection = vec![Integrity, Authentication];
        assert_refused(ipc.ping(as_self(&ann)), r#"the server's is "privacy""#);
        assert_refused(ipc.ping(forged), r#"the server's is "privacy""#);
        ipc.protection = vec![Privacy];

        // A node's port has the same protection, and takes masters' tokens alone.
        let mut master = RawMaster::new(cluster.api());
        let grant = master.grant(256);
        let (node, token) = (&grant.node.id, master.node_token(&grant));
        let at_node = Ipc { address: node.to_string(), ..Ipc::at(&cluster, "rm1") };
        let statuses = (protocol::CONTAINERS, "getContainerStatuses");
        let login = Login::Token { identifier: &token.identifier, password: &token.password };
        at_node.call::<()>(login, statuses, &()).unwrap();
        let ticket = Login::Kerberos { own: &ann, server: "nm/localhost", proxy_for: None };
        assert_refused(at_node.call::<()>(ticket, statuses, &()), "needs a master's token");
        let plain = Ipc { protection: vec![Authentication], ..at_node };
        assert_refused(plain.call::<()>(login, statuses, &()), "must share a level");

        // A key that the KDC has replaced works as soon as the keytab has it, with no restart.
        kdc.admin(&["cpw", "-randkey", "rm/localhost"]);
        let bob = identity(kdc, "bob");
        assert_refused(ipc.ping(as_self(&bob)), "kvno");
        let settings = triply_rm::Config::load(&cluster.daemon("rm1").config).unwrap().kerberos;
        std::fs::rename(kdc.keytab(&["rm/localhost"]), settings.unwrap().keytab).unwrap();
        ipc.ping(as_self(&bob)).unwrap();

        // A KDC that lives in yesterday issues tickets that have run out.
        let late = identity(kdc, "late");
        kdc.restart(-24 * 3600);
        assert_refused(ipc.ping(as_self(&late)), "Kerberos failed: Ticket expired");
    });
}

#[test]
fn a_clients_token_for_a_master_outlives_failovers_and_key_rolls() {
    Kdc::around(|kdc| {
        let cluster = cluster().nodes(0).kerberos(kdc).set("rm.cluster.key_roll=1s").start();
        let (ann, bob) = (identity(kdc, "ann"), identity(kdc, "bob"));
        let leader = cluster.leader();
        let follower = cluster.replicas().into_iter().find(|each| each.id != leader).unwrap();
        let ipc = Ipc::at(&cluster, &follower.id);
        let submitted = ipc.submit(as_self(&ann)).unwrap();
        assert_eq!(submitted.client_to_am_token, None, "no master listens yet");
        let report = |user| ipc.report(as_self(user), submitted.application_id.into());
        // Only a master that has yet to register is shown its token, and so the key in use.
        let unregistered = ipc.submit(as_self(&ann)).unwrap().application_id.into();
        let key_id = || {
            let token = ipc.report(as_self(&ann), unregistered).am_rm_token.unwrap();
            MasterClaims::read(&token.identifier).unwrap().1
        };

        // Keys roll so fast here that a token may be too old by the time it is shown.
        let key = wait_for("the master to register", || {
            let token = report(&ann).am_rm_token.unwrap();
            let answer: yarn::RegisterApplicationMasterResponse =
                ipc.call(by_token(&token), REGISTER, &()).ok()?;
            Some(answer.client_to_am_token_master_key.unwrap())
        });
        let first_key_id = key_id();
        cluster.kill(&leader);
        cluster.leader();
        wait_until("the key to be retired", || key_id() > first_key_id + 3);

        let token = report(&ann).client_to_am_token.unwrap();
        assert_eq!(token.password, hmac_sha1(&key, &token.identifier));
        let identifier = yarn::ClientToAmTokenIdentifier::decode(token.identifier).unwrap();
        assert_eq!(identifier.client_name, Kdc::principal("ann"));
        assert_eq!(identifier.app_attempt_id, submitted.current_application_attempt_id);
        assert_eq!(report(&bob).client_to_am_token, None);
    });
}

#[test]
fn a_stock_node_joins_by_its_principal_and_for_its_own_host() {
    Kdc::around(|kdc| {
        let tracker = Port::free().unwrap();
        let cluster = cluster()
            .replicas(1)
            .nodes(0)
            .kerberos(kdc)
            .set("rm.kerberos.node_principal=nm/_HOST")
            .set(&format!("rm.listen.stock_node_port={}", tracker.number()))
            .start();
        let ipc = Ipc { address: tracker.address().to_string(), ..Ipc::at(&cluster, "rm1") };
        let register = |login, host: &str| {
            let request = yarn::RegisterNodeManagerRequest {
                node_id: yarn::NodeId { host: host.into(), port: 1 },
                resource: (&Resources::new(4096, 4)).into(),
                ..Default::default()
            };
            let answer: yarn::RegisterNodeManagerResponse =
                ipc.call(login, (protocol::TRACKER, "registerNodeManager"), &request)?;
            (answer.node_action() == NodeAction::Normal)
                .then_some(())
                .ok_or(answer.diagnostics_message)
        };
        let [node, neighbour, replica] =
            ["nm/localhost", "nm/127.0.0.2", "rm/localhost"].map(|name| identity(kdc, name));
        assert_refused(register(Login::Simple { user: "yarn" }, "localhost"), "SIMPLE");
        assert_refused(register(as_self(&replica), "localhost"), "only accessible by nm/_HOST@");
        assert_refused(register(as_self(&neighbour), "127.0.0.2"), "no address of 127.0.0.2");
        assert_refused(register(as_self(&node), "127.0.0.2"), "no address of 127.0.0.2");
        assert!(ipc.api.nodes().is_empty());
        register(as_self(&node), "localhost").unwrap();
        register(as_self(&node), "127.0.0.1").unwrap();
        assert_eq!(ipc.api.nodes().len(), 2);
    });
}

/// Not every byte of a ticket's envelope is signed, so some changes pass. None may change the name.
#[test]
fn a_damaged_ticket_names_its_owner_or_nobody() {
    Kdc::around(|kdc| {
        let (server, ann) = (identity(kdc, "HTTP/localhost"), identity(kdc, "ann"));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
        for round in 0..400 {
            let (_, mut ticket) = runtime.block_on(ann.initiate(server.principal())).unwrap();
            let place = random.random_range(0..ticket.len());
            match round % 4 {
                _ if round == 0 => {}
                0 => ticket.truncate(place),
                1 => ticket.insert(place, random.random()),
                _ => ticket[place] ^= random.random_range(1..=u8::MAX),
            }
            let outcome = match round % 3 {
                0 => runtime.block_on(server.accept(&ticket)),
                _ => runtime.block_on(server.accept_http(&ticket)),
            };
            match outcome {
                Ok(accepted) => assert_eq!(accepted.client.principal(), ann.principal()),
                Err(cause) if round == 0 => panic!("a whole ticket was refused: {cause}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 350, "{refused}");
        assert!(runtime.block_on(server.accept(b"")).is_err());
    });
}

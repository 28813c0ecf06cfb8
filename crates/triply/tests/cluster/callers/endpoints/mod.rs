//! Every endpoint of a replica and a node, tried with every kind of caller. `table.txt` has the rows.

mod census;
mod trial;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use triply_testkit::Kdc;

use self::Who::*;
use self::trial::{NAME_SECRET, Outcome, Scene};

/// The application that the requests name belongs to the owner, who has proved that name.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    AdminCertificate,
    OwnerCertificate,
    StrangerCertificate,
    NodeCertificate,
    ReplicaCertificate,
    AdminLogin,
    OwnerLogin,
    StrangerLogin,
    /// These two belong to another application of the owner's.
    OtherJob,
    OtherMaster,
    /// Tried only at the node.
    OwnMaster,
    /// The owner's login, with another password.
    Forger,
    /// The daemon's own account, on its host.
    Local,
    ClaimsOwner,
    ClaimsAdmin,
    Nameless,
    /// These have Kerberos tickets. The administrator is one by `cluster.admin_users`.
    AdminTicket,
    OwnerTicket,
    StrangerTicket,
    /// A proxy user, acting as the owner.
    ProxyTicket,
    /// The stranger, acting as the owner without the right to.
    FalseProxyTicket,
    /// The principal of Hadoop's NodeManagers.
    NodeTicket,
}

const CERTIFICATES: [Who; 5] =
    [AdminCertificate, OwnerCertificate, StrangerCertificate, NodeCertificate, ReplicaCertificate];
const TOKENS: [Who; 7] =
    [AdminLogin, OwnerLogin, StrangerLogin, OtherJob, OtherMaster, OwnMaster, Forger];
const NAMES: [Who; 3] = [Local, ClaimsOwner, ClaimsAdmin];
const TICKETS: [Who; 6] =
    [AdminTicket, OwnerTicket, StrangerTicket, ProxyTicket, FalseProxyTicket, NodeTicket];

#[derive(Debug)]
struct Row {
    /// `nm`, `rm`, or one of a replica's other ports: `peer`, `stock` or `pages`.
    port: String,
    /// `grpc`, `ipc`, or an HTTP method.
    verb: String,
    path: String,
    rule: String,
    request: String,
}

fn rows() -> Vec<Row> {
    let table =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/callers/endpoints/table.txt");
    let row = |line: &str| {
        let mut words = line.split_whitespace().map(str::to_owned);
        let [port, verb, path, rule] = [(); 4].map(|()| words.next().expect(line));
        Row { port, verb, path, rule, request: words.collect::<Vec<_>>().join(" ") }
    };
    let text = fs::read_to_string(table).unwrap();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(row).collect()
}

impl Row {
    fn is_http(&self) -> bool {
        !["grpc", "ipc"].contains(&self.verb.as_str())
    }

    /// Those whom the row's protocol can carry.
    fn callers(&self) -> Vec<Who> {
        let mut callers = match self.verb.as_str() {
            "grpc" => [&CERTIFICATES[..], &TOKENS, &[Nameless]].concat(),
            "ipc" => [&TOKENS[..], &NAMES].concat(),
            _ => [&TOKENS[..], &NAMES, &[Nameless]].concat(),
        };
        callers.retain(|who| *who != OwnMaster || self.port == "nm");
        callers
    }

    /// Kerberos leaves gRPC as it is.
    fn callers_under_kerberos(&self) -> Vec<Who> {
        if self.verb == "grpc" {
            return Vec::new();
        }
        let mut callers = [&self.callers()[..], &TICKETS].concat();
        // These are then not open, since a master's filter takes a challenge for an answer.
        if self.rule == "open" && (self.port == "pages" || self.path.starts_with("/proxy")) {
            callers.retain(|who| self.counterpart(*who) != Forger);
        }
        callers
    }

    /// The caller without Kerberos who must get just what `who` gets with it.
    fn counterpart(&self, who: Who) -> Who {
        let (by_certificate, by_login) = match who {
            _ if self.port == "stock" => return if who == NodeTicket { Local } else { Forger },
            AdminTicket => (AdminCertificate, AdminLogin),
            OwnerTicket | ProxyTicket => (OwnerCertificate, OwnerLogin),
            StrangerTicket | NodeTicket => (StrangerCertificate, StrangerLogin),
            FalseProxyTicket | Local | ClaimsOwner | ClaimsAdmin | Nameless => return Forger,
            _ => return who,
        };
        if self.rule.starts_with("signed-in") { by_login } else { by_certificate }
    }

    fn is_viewer(&self, who: Who) -> bool {
        match self.port.as_str() {
            "nm" if who == OwnMaster => true,
            "nm" => matches!(who, AdminCertificate | OwnerCertificate | ReplicaCertificate | Local),
            _ => {
                matches!(who, AdminCertificate | AdminLogin | OwnerCertificate | OwnerLogin | Local)
            }
        }
    }

    /// `None` if it may go either way, so long as no secret is shown.
    fn admits(&self, who: Who) -> Option<bool> {
        let is_person = match who {
            AdminCertificate | OwnerCertificate | StrangerCertificate => true,
            Local | ClaimsOwner | ClaimsAdmin => true,
            AdminLogin | OwnerLogin | StrangerLogin | OtherJob => self.port != "nm",
            Nameless => self.verb == "GET",
            NodeCertificate | ReplicaCertificate | OtherMaster | OwnMaster | Forger => false,
            AdminTicket | OwnerTicket | StrangerTicket | ProxyTicket | FalseProxyTicket
            | NodeTicket => unreachable!("a ticket is judged as its counterpart"),
        };
        let is_master = matches!(who, OtherMaster | OwnMaster) && !self.is_http();
        let is_viewer = self.is_viewer(who) && who != OwnMaster;
        Some(match self.rule.as_str() {
            "open" => true,
            "nobody" => false,
            "anyone" => is_person || is_master || CERTIFICATES.contains(&who),
            "person" => is_person,
            "viewer" | "details" => return is_viewer.then_some(true),
            "modifier" | "only-viewer" => is_viewer,
            "signed-in" => matches!(who, AdminLogin | OwnerLogin | StrangerLogin | OtherJob),
            "signed-in-modifier" => matches!(who, AdminLogin | OwnerLogin),
            "signed-in-admin" => who == AdminLogin,
            "proven" => {
                matches!(who, AdminCertificate | OwnerCertificate | StrangerCertificate | Local)
            }
            "admin" => matches!(who, AdminCertificate | AdminLogin | ReplicaCertificate | Local),
            "admin-or-replica-certificate" => matches!(who, AdminCertificate | ReplicaCertificate),
            "admin-certificate" => who == AdminCertificate,
            "certificate" => CERTIFICATES.contains(&who),
            "trusted-host" => NAMES.contains(&who),
            "master" => is_master,
            "own-master" => who == OwnMaster,
            "node" => who == NodeCertificate,
            "replica" => who == ReplicaCertificate,
            other => panic!("there is no rule {other:?}"),
        })
    }

    fn fault(&self, who: Who, outcome: &Outcome, secrets: &[String]) -> Option<&'static str> {
        let (Outcome::Passed(answer) | Outcome::Refused(answer)) = outcome;
        let has_passed = matches!(outcome, Outcome::Passed(_));
        // A refusal may repeat the container's id, which is the last of the secrets.
        let secrets = &secrets[..secrets.len() - usize::from(!has_passed)];
        let shows_secret = secrets.iter().any(|secret| answer.contains(secret));
        let is_unproven = matches!(who, ClaimsOwner | ClaimsAdmin | Nameless | Forger);
        match self.admits(who) {
            Some(true) if !has_passed => Some("is refused"),
            Some(false) if has_passed => Some("is let in"),
            Some(true) if self.rule == "viewer" && !shows_secret => Some("is shown nothing"),
            _ if shows_secret && !self.is_viewer(who) => Some("sees what only viewers may"),
            _ if is_unproven && answer.contains(NAME_SECRET) => Some("sees the application's name"),
            _ => None,
        }
    }
}

#[test]
fn every_endpoint_in_the_source_has_a_row() {
    let (in_source, rows) = (census::endpoints(), rows());
    let in_table: BTreeSet<_> = rows.iter().map(census::key_of).collect();
    let missing: Vec<_> = in_source.difference(&in_table).collect();
    assert!(missing.is_empty(), "say in callers/endpoints/table.txt who may call {missing:#?}");
    let stale: Vec<_> = in_table.difference(&in_source).collect();
    assert!(stale.is_empty(), "these rows name no endpoint that the census found: {stale:#?}");
}

#[test]
fn every_endpoint_admits_only_its_callers_and_shows_them_only_their_own() {
    try_table(&Scene::new(None), Row::callers, |_, who| who);
}

#[test]
fn under_kerberos_a_ticket_is_as_good_as_a_certificate_and_a_bare_name_is_worth_nothing() {
    Kdc::around(|kdc| {
        try_table(&Scene::new(Some(kdc)), Row::callers_under_kerberos, Row::counterpart);
    });
}

fn try_table(scene: &Scene, callers: fn(&Row) -> Vec<Who>, judged_as: fn(&Row, Who) -> Who) {
    let (secrets, mut faults) = (scene.secrets(), Vec::new());
    for row in rows() {
        for who in callers(&row) {
            let outcome = scene.attempt(&row, who);
            if let Some(fault) = row.fault(judged_as(&row, who), &outcome, &secrets) {
                let (Row { port, verb, path, .. }, outcome) = (&row, format!("{outcome:?}"));
                faults.push(format!("{port} {verb} {path}: {who:?} {fault}: {outcome:.200}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

//! The tokens with which a caller can prove itself to a replica.

use triply_auth::{Bearer, Issued, TokenKind, TokenKinds};
use triply_hadoop::credentials::Credentials;
use triply_hadoop::delegation::{self, Identifier, Purpose};
use triply_hadoop::tokens::{Claims, MasterClaims, TokenError, hmac_sha1};
use triply_leader::View;
use triply_model::ApplicationId;
use triply_model::access::Proof;
use triply_proto::store::DelegationToken;
use triply_proto::v1::{Caller, MasterKey, SubmitApplicationRequest, Token};

use super::clock::now;

pub(super) const TOKEN_KINDS: TokenKinds<View> = TokenKinds(&[
    TokenKind {
        recognizes: |identifier| purpose_of(identifier) == Some(Purpose::Job),
        look_up: job,
        can_end: true,
    },
    TokenKind {
        recognizes: |identifier| purpose_of(identifier).is_some(),
        look_up: delegated,
        can_end: true,
    },
    // Each of a master's calls is checked against its attempt anyway.
    TokenKind {
        recognizes: |identifier| MasterClaims::read(identifier).is_ok(),
        look_up: master,
        can_end: false,
    },
]);

fn purpose_of(identifier: &[u8]) -> Option<Purpose> {
    Some(Identifier::read(identifier)?.purpose)
}

fn master(identifier: &[u8], view: &View) -> Result<Issued, TokenError> {
    let keys: Vec<_> = view.keys().all().map(MasterKey::from).collect();
    let (MasterClaims { attempt }, key_id) = MasterClaims::read(identifier)?;
    let password = MasterClaims::password(identifier, &keys)?;
    Ok(Issued { password, bearer: Bearer::Master { attempt, key_id } })
}

fn delegated(identifier: &[u8], view: &View) -> Result<Issued, TokenError> {
    let read = Identifier::read(identifier).ok_or(TokenError::Malformed(delegation::KIND))?;
    let remedy = match read.purpose {
        Purpose::Login => "run `triply login` again, or remove ~/.triply/token",
        Purpose::Delegation | Purpose::Job => "get another",
    };
    let known = view.delegation_token(read.sequence, view.time(now()));
    let known = known.filter(|known| !known.is_sign_in_code).ok_or(TokenError::Ended { remedy })?;
    Ok(issued_as(known, identifier))
}

pub(super) fn issued_as(known: &DelegationToken, identifier: &[u8]) -> Issued {
    let bearer = Bearer::User {
        name: known.owner.clone(),
        full_name: known.full_name.clone(),
        real_user: known.real_user.clone(),
        is_administrator: known.is_administrator,
        issued_ms: known.issued_ms,
    };
    Issued { password: hmac_sha1(&known.key.secret, identifier), bearer }
}

/// The only record of a job's token is the copy in its launch. A submitter can write anything
/// there, so the bearer is taken from the application, and never from the identifier.
fn job(identifier: &[u8], view: &View) -> Result<Issued, TokenError> {
    let find = || {
        let Identifier { issued_ms, sequence, .. } = Identifier::read(identifier)?;
        let id = ApplicationId { cluster_timestamp: issued_ms, sequence: sequence as u32 };
        let application = view.application(id)?;
        if application.outcome.is_some()
            || application.proof != Proof::Proven
            || view.is_revoked(&application.user, application.submitted_ms)
        {
            return None;
        }
        let credentials = Credentials::parse(&application.launch.credentials).ok()?;
        let token = credentials.tokens().find(|token| token.identifier == identifier)?;
        let (name, issued_ms) = (application.user.clone(), application.submitted_ms);
        let bearer = Bearer::Job { name, application: id.into(), issued_ms };
        Some(Issued { password: token.password.to_vec(), bearer })
    };
    find().ok_or(TokenError::Ended { remedy: "a job's token ends with its application" })
}

/// The credentials with which to log a submission, if they differ from those that it came with.
///
/// Spark and MapReduce pass on every token that their client holds. A job must not keep a login, to
/// this cluster or another. In place of its owner's tokens for this cluster, it gets one of its own.
pub(super) fn credentials_for_job(
    view: &View,
    caller: &Caller,
    request: &SubmitApplicationRequest,
) -> Option<Vec<u8>> {
    let mut credentials = Credentials::parse(&request.launch.credentials).ok()?;
    let is_callers = |token: &Token| {
        let bearer =
            TOKEN_KINDS.look_up(&token.identifier, view).and_then(|it| it.verify(token, None));
        caller.proof() == Proof::Proven && bearer.is_ok_and(|bearer| bearer.name == caller.name)
    };
    let (mut service, mut has_changed) = (None, false);
    credentials.retain(|token| {
        let Some(purpose) = purpose_of(&token.identifier) else { return true };
        let is_replaced = match purpose {
            // Not looked up, as that would parse another launch for each such token.
            Purpose::Job => caller.proof() == Proof::Proven,
            Purpose::Delegation | Purpose::Login => is_callers(token),
        };
        if is_replaced {
            service = Some(token.service.clone());
        }
        let stays = purpose == Purpose::Delegation && !is_replaced;
        has_changed |= !stays;
        stays
    });
    if let Some(service) = service {
        credentials.add(job_token(caller, request.id.into(), service));
    }
    has_changed.then(|| credentials.encode())
}

fn job_token(owner: &Caller, id: ApplicationId, service: String) -> Token {
    let identifier = Identifier {
        purpose: Purpose::Job,
        owner: owner.full_name().to_owned(),
        renewer: String::new(),
        real_user: String::new(),
        issued_ms: id.cluster_timestamp,
        max_ms: i64::MAX as u64,
        sequence: id.sequence as i32,
    };
    Token {
        identifier: identifier.encode().into(),
        password: rand::random::<[u8; 20]>().to_vec().into(),
        kind: delegation::KIND.into(),
        service,
    }
}

//! Finding a wrong keytab, principal or clock at start, before a user does.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::gssapi::{Context, Credential, GssError, Initiation, Name};
use super::login::{Kerberos, SetupError};
use super::settings::Settings;

/// Checking tickets needs no KDC, so a daemon starts without one that is this slow.
const KDC_TIMEOUT: Duration = Duration::from_secs(5);

// From <krb5/krb5.h>.
const CLIENT_UNKNOWN: i32 = -1_765_328_378;
const SERVER_UNKNOWN: i32 = -1_765_328_377;
const PREAUTHENTICATION_FAILED: i32 = -1_765_328_360;
const BAD_INTEGRITY: i32 = -1_765_328_353;
const TICKET_EXPIRED: i32 = -1_765_328_352;
const TICKET_NOT_YET_VALID: i32 = -1_765_328_351;
const CLOCK_SKEW: i32 = -1_765_328_347;
const BAD_KEY_VERSION: i32 = -1_765_328_340;
const NO_KEY: i32 = -1_765_328_339;
const REALM_UNKNOWN: i32 = -1_765_328_230;
const KDC_UNREACHABLE: i32 = -1_765_328_228;
const KDC_UNRESOLVED: i32 = -1_765_328_164;

impl Kerberos {
    /// As [`Self::new`], and then tries the keys: the daemon gets a ticket to itself, and accepts it.
    pub async fn start(settings: &Settings, host: &str) -> Result<Self, SetupError> {
        let kerberos = Self::new(settings, host)?;
        kerberos.blocking(Self::check_keytabs).await?;
        match timeout(KDC_TIMEOUT, kerberos.blocking(Self::check_with_kdc)).await {
            Ok(outcome) => outcome?,
            Err(_) => warn_of_kdc(&format!("no answer in {KDC_TIMEOUT:?}")),
        }
        Ok(kerberos)
    }

    fn check_keytabs(&self) -> Result<(), SetupError> {
        check_keytab("keytab", self.keytab(), self.principal(), self.acceptor(), "")?;
        if !self.settings().spnego {
            return Ok(());
        }
        let principal = self.http_principal().unwrap_or("any `HTTP/` principal");
        let instead = ", or set `spnego = false`";
        check_keytab("http_keytab", self.http_keytab(), principal, self.http_acceptor(), instead)
    }

    fn check_with_kdc(&self) -> Result<(), SetupError> {
        let mut services = vec![("principal", self.principal(), self.keytab(), self.acceptor())];
        if let Some(principal) = self.http_principal().filter(|_| self.settings().spnego) {
            services.push(("http_principal", principal, self.http_keytab(), self.http_acceptor()));
        }
        for (key, principal, keytab, acceptor) in services {
            let round_trip = || {
                let (_, token) = Initiation::begin(self.initiator()?, Name::principal(principal)?)?;
                Context::accept(&acceptor?, &token)
            };
            let Err(cause) = round_trip() else { continue };
            if matches!(cause.code, KDC_UNREACHABLE | KDC_UNRESOLVED) {
                warn_of_kdc(&cause.to_string());
                break;
            }
            let remedy = remedy(&cause, principal, keytab);
            return Err(SetupError { key, problem: format!("{principal}: {cause}; {remedy}") });
        }
        Ok(())
    }
}

fn check_keytab(
    key: &'static str,
    path: &Path,
    principal: &str,
    acceptor: Result<Credential, GssError>,
    instead: &str,
) -> Result<(), SetupError> {
    let (failed, shown) = (|problem| SetupError { key, problem }, path.display());
    let file = File::open(path).and_then(|file| file.metadata()).map_err(|cause| {
        failed(format!("cannot read {shown}: {cause}; give this daemon's account a keytab there"))
    })?;
    if file.permissions().mode() & 0o004 != 0 {
        tracing::warn!("every account can read {shown}, and so act as {principal}; `chmod o-r` it");
    }
    acceptor.map(drop).map_err(|cause| {
        failed(format!(
            "{shown} has no key for {principal} ({cause}); compare with `klist -k {shown}`, then correct the principal or add its key{instead}"
        ))
    })
}

fn remedy(cause: &GssError, principal: &str, keytab: &Path) -> String {
    let keytab = keytab.display();
    match cause.code {
        CLOCK_SKEW | TICKET_EXPIRED | TICKET_NOT_YET_VALID => {
            "this host's clock differs from the KDC's; keep both in step with NTP".into()
        }
        PREAUTHENTICATION_FAILED | BAD_INTEGRITY | BAD_KEY_VERSION | NO_KEY => format!(
            "the KDC has a newer key than {keytab}; export the keytab again, and note that each `ktadd` changes the key"
        ),
        CLIENT_UNKNOWN | SERVER_UNKNOWN => {
            "create the principal at the KDC and export its keytab, or correct the name".into()
        }
        REALM_UNKNOWN => "name the realm's KDC in /etc/krb5.conf, or in `KRB5_CONFIG`".into(),
        _ => format!("make `kinit -kt {keytab} {principal}` work on this host"),
    }
}

fn warn_of_kdc(cause: &str) {
    tracing::warn!(
        "cannot reach the KDC ({cause}), so the keys and the clock are unchecked; clients' tickets are accepted meanwhile"
    );
}

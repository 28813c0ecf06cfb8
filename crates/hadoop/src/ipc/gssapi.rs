//! The last round of SASL's GSSAPI mechanism (RFC 4752, 3.1), which agrees on the protection.

use triply_auth::kerberos::{Context, Protection};

use super::Exception;
use super::layer::Layer;

/// The largest token that a side says it takes, as three bytes.
const BUFFER_SIZE: [u8; 3] = [1, 0, 0];

fn bit(protection: Protection) -> u8 {
    match protection {
        Protection::Authentication => 1,
        Protection::Integrity => 2,
        Protection::Privacy => 4,
    }
}

/// The server's offer, or the client's one choice.
pub fn announce(context: &mut Context, levels: &[Protection]) -> Result<Vec<u8>, Exception> {
    let mask = levels.iter().fold(0, |mask, level| mask | bit(*level));
    Ok(context.wrap(&[&[mask][..], &BUFFER_SIZE].concat(), false)?)
}

/// What the peer has announced.
pub fn read(context: &mut Context, token: &[u8]) -> Result<Vec<Protection>, Exception> {
    match context.unwrap(token, false)?[..] {
        // Hadoop names the user to act as in the connection's context, so a name here is ignored.
        [mask, _, _, _, ..] => {
            Ok(Protection::ALL.into_iter().filter(|level| mask & bit(*level) != 0).collect())
        }
        _ => Err(Exception::new(Exception::SASL, "the choice of protection is cut short")),
    }
}

pub fn layer(context: Context, protection: Protection) -> Option<Layer> {
    let encrypt = protection == Protection::Privacy;
    (protection != Protection::Authentication).then(|| Layer::gssapi(context, encrypt))
}

//! The files with which Hadoop's clients trust a cluster's HTTPS. Java reads no PEM for that.

use sha1::{Digest, Sha1};

pub const FILE: &str = "truststore.jks";

/// The folder may be copied anywhere, and Hadoop's scripts always export this variable.
pub const SSL_CLIENT: [(&str, &str); 3] = [
    ("ssl.client.truststore.location", "${env.HADOOP_CONF_DIR}/truststore.jks"),
    ("ssl.client.truststore.type", "jks"),
    ("ssl.client.truststore.password", PASSWORD),
];

/// It guards nothing, as the store holds no secret. This is the one that Java's own has.
const PASSWORD: &str = "changeit";
const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// Part of the format's checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

/// A Java KeyStore that trusts these certificates, which are in DER.
pub fn encode(certificates: &[Vec<u8>]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in (1..).zip(certificates) {
        let created_ms = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("triply-{number}")));
        store.extend(created_ms.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = Sha1::new().chain_update(password).chain_update(SALT).chain_update(&store);
    store.extend(checksum.finalize());
    store
}

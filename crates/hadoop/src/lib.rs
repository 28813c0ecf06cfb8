//! Internal to Triply: Hadoop's wire and file formats.

pub mod client_conf;
pub mod client_security;
pub mod credentials;
pub mod delegation;
pub mod ipc;
pub mod logs;
pub mod proto;
pub mod records;
pub mod rest;
pub mod servlets;
pub mod shuffle;
pub mod spnego;
pub mod storage_tokens;
pub mod tokens;
pub mod trust;
mod truststore;
pub mod view;
pub mod writable;

/// The release whose protocols Triply speaks, for clients that compare versions.
pub const VERSION: &str = "3.5.0";

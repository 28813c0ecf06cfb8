//! An application's lifetime, which Hadoop's clients give and take as the date at which it ends.

use time::OffsetDateTime;
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use triply_model::CallError;
use triply_proto::v1::ApplicationReport;

use crate::records::{long, unsigned};

/// Java's `yyyy-MM-dd'T'HH:mm:ss.SSSZ`.
const FORMAT: &[BorrowedFormatItem] = format_description!(
    "[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:3][offset_hour sign:mandatory][offset_minute]"
);
const NANOS_PER_MS: i128 = 1_000_000;

/// Hadoop's `ApplicationTimeout`.
pub struct LifetimeView {
    pub expiry: String,
    pub remaining_seconds: i64,
}

impl LifetimeView {
    pub fn new(report: &ApplicationReport) -> Self {
        let remaining_ms = report.remaining_ms.filter(|_| !report.state().is_final()).unwrap_or(0);
        match report.deadline_ms.and_then(expiry_date) {
            Some(expiry) => Self { expiry, remaining_seconds: long(remaining_ms / 1000) },
            None => Self { expiry: "UNLIMITED".into(), remaining_seconds: -1 },
        }
    }
}

/// Reads a date that has yet to come.
pub fn expiry_ms(text: &str) -> Result<u64, CallError> {
    let shown: String = text.chars().take(100).collect();
    let time = OffsetDateTime::parse(text.trim(), FORMAT).map_err(|_| {
        CallError::invalid(format!(
            "Expire time is not in ISO8601 format: {shown:?} should be like 2030-01-31T23:59:00.000+0000"
        ))
    })?;
    if time < OffsetDateTime::now_utc() {
        return Err(CallError::invalid(format!("Expire time is less than current time: {shown}")));
    }
    Ok(unsigned(time.unix_timestamp_nanos() / NANOS_PER_MS))
}

/// `None` after the year 9999, for which the format has no room.
pub fn expiry_date(ms: u64) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(ms) * NANOS_PER_MS).ok()?;
    time.format(FORMAT).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_read_in_the_clients_time_zone() {
        let ms = expiry_ms("2999-01-01T00:30:00.250-0330").unwrap();
        assert_eq!(expiry_date(ms).unwrap(), "2999-01-01T04:00:00.250+0000");
        assert_eq!(expiry_date(u64::MAX), None);
    }
}

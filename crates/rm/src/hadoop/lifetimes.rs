//! An application's lifetime, which Hadoop's clients give and take as the date at which it ends.

use time::OffsetDateTime;
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{self, ApplicationTimeoutType};
use triply_hadoop::records::{long, unsigned};
use triply_model::ErrorKind;
use triply_proto::v1;

use super::{Answer, Session, client_exception};

/// Java's `yyyy-MM-dd'T'HH:mm:ss.SSSZ`.
const FORMAT: &[BorrowedFormatItem] = format_description!(
    "[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:3][offset_hour sign:mandatory][offset_minute]"
);
const NANOS_PER_MS: i128 = 1_000_000;

impl Session<'_> {
    pub(super) async fn change_lifetime(
        &self,
        request: yarn::UpdateApplicationTimeoutsRequest,
    ) -> Answer<yarn::UpdateApplicationTimeoutsResponse> {
        let (id, mut application_timeouts) =
            (request.application_id.into(), request.application_timeouts);
        let has_ended = self.find(id, false).await?.application.state().is_final();
        let Some(asked) = application_timeouts.last_mut() else {
            return Err(Exception::yarn(
                "At least one ApplicationTimeoutType should be configured",
            ));
        };
        // As in Hadoop, the owner of an application that has ended hears no error, whatever the date.
        let deadline_ms = if has_ended { 0 } else { future_ms(&asked.expire_time)? };
        match self.service.call(&self.caller, v1::SetDeadlineRequest { id, deadline_ms }).await {
            Err(error) if error.kind == ErrorKind::ApplicationOver => {}
            Err(error) => return Err(client_exception(error)),
            // Hadoop's client compares the texts, to learn whether the queue shortened it.
            Ok(_) => {
                let given_ms = self.find(id, false).await?.application.deadline_ms;
                if let Some(given) = given_ms.filter(|ms| *ms < deadline_ms).and_then(date) {
                    asked.expire_time = given;
                }
            }
        }
        Ok(yarn::UpdateApplicationTimeoutsResponse { application_timeouts })
    }
}

fn future_ms(text: &str) -> Answer<u64> {
    let shown: String = text.chars().take(100).collect();
    let time = OffsetDateTime::parse(text.trim(), FORMAT).map_err(|_| {
        Exception::yarn(format!(
            "Expire time is not in ISO8601 format: {shown:?} should be like 2030-01-31T23:59:00.000+0000"
        ))
    })?;
    if time < OffsetDateTime::now_utc() {
        return Err(Exception::yarn(format!("Expire time is less than current time: {shown}")));
    }
    Ok(unsigned(time.unix_timestamp_nanos() / NANOS_PER_MS))
}

/// `None` after the year 9999, for which the format has no room.
fn date(ms: u64) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(ms) * NANOS_PER_MS).ok()?;
    time.format(FORMAT).ok()
}

pub(super) fn report(ours: &v1::ApplicationReport) -> yarn::AppTimeoutsMap {
    let remaining_ms = ours.remaining_ms.filter(|_| !ours.state().is_final()).unwrap_or(0);
    let (expire_time, remaining_time) = match ours.deadline_ms.and_then(date) {
        Some(date) => (date, long(remaining_ms / 1000)),
        None => ("UNLIMITED".into(), -1),
    };
    let application_timeout_type = ApplicationTimeoutType::Lifetime.into();
    let application_timeout =
        yarn::ApplicationTimeout { application_timeout_type, expire_time, remaining_time };
    yarn::AppTimeoutsMap { application_timeout_type, application_timeout }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_read_in_the_clients_time_zone() {
        let ms = future_ms("2999-01-01T00:30:00.250-0330").unwrap();
        assert_eq!(date(ms).unwrap(), "2999-01-01T04:00:00.250+0000");
        assert_eq!(date(u64::MAX), None);
    }
}

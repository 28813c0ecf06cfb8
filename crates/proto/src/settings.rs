//! The cluster's settings, between their public form and their stored one.

use crate::store::Settings;
use crate::v1::ClusterSettings;

macro_rules! converts {
    ($from:ident => $to:ident) => {
        impl From<$from> for $to {
            fn from(settings: $from) -> Self {
                Self {
                    minimum_allocation: settings.minimum_allocation,
                    maximum_allocation: settings.maximum_allocation,
                    default_attempts: settings.default_attempts,
                    max_attempts: settings.max_attempts,
                    max_live_applications: settings.max_live_applications,
                    finished_applications: settings.finished_applications,
                    administrators: settings.administrators,
                    node_expiry_ms: settings.node_expiry_ms,
                    master_expiry_ms: settings.master_expiry_ms,
                    stock_expiry_ms: settings.stock_expiry_ms,
                    grant_expiry_ms: settings.grant_expiry_ms,
                    key_roll_ms: settings.key_roll_ms,
                    unhealthy_grace_ms: settings.unhealthy_grace_ms,
                }
            }
        }
    };
}

converts!(Settings => ClusterSettings);
converts!(ClusterSettings => Settings);

//! Each call of the API.

mod access_rules;
mod administration;
mod applications;
mod cluster;
mod containers;
mod events;
mod interventions;
mod labels;
mod masters;
mod queue_access;
mod sessions;
mod signals;
mod submissions;
mod tokens;
mod tracker;
mod trust;
mod uploads;
mod usage;
mod utilization;

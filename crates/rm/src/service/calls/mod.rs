//! Each call of the API.

mod administration;
mod applications;
mod cluster;
mod masters;
mod submissions;
mod tracker;
mod utilization;

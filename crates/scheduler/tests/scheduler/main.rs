//! The scheduler against the real state: stories in `tests/scenarios/`, and random histories.

mod checked;
mod properties;
mod queue_files;
mod scenarios;
mod tenants;
mod words;

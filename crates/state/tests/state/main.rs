//! The state, driven through its commands alone.

mod administration;
mod attempts;
mod author;
mod events;
mod golden;
mod interventions;
mod life_cycle;
mod masters;
mod membership;
mod moves;
mod nodes;
mod placement;
mod properties;
mod reasons;
mod usage;
mod world;

//! The state, driven through its commands alone.

mod author;
mod golden;
mod life_cycle;
mod masters;
mod nodes;
mod properties;
mod world;

//! Work that never ends: YARN Services, Storm and Flink's streaming, on hosts of their own.

mod life_cycle;
mod records;
mod site;
mod storm;
mod streaming;

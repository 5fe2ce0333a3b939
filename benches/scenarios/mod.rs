pub mod chat;
pub mod cluster;
pub mod flat_memory;
pub mod lazy_start;
pub mod open_streams;
pub mod throughput;
pub mod transfer;

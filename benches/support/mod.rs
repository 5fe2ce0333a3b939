//! Provides the programs, mocks and meters that the scenarios share.

pub mod bare;
pub mod client;
pub mod comparison;
pub mod gateway;
pub mod install;
pub mod mock;
pub mod nginx;
pub mod peers;
pub mod process;
pub mod provider;
pub mod redis;
pub mod target;
pub mod wrk;

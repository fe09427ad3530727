//! A broker outlasts any client.

#[cfg(target_os = "linux")]
mod capped;
#[cfg(target_os = "linux")]
mod files;
pub mod holdings;
mod limits;
#[cfg(target_os = "linux")]
mod memory;
pub mod nuisances;
#[cfg(target_os = "linux")]
mod segments;
mod state;
#[cfg(target_os = "linux")]
mod together;

//! What every Laneway process needs from its machine: the client, TLS, tokens, clocks, retries,
//! telemetry and the state folder.

pub mod client;
pub mod clock;
pub mod encoding;
pub mod http;
pub mod mcp;
pub mod retry;
pub mod state_dir;
pub mod system;
pub mod telemetry;
pub mod token;

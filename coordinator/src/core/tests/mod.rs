//! The rules, as stories in virtual time.

mod endings;
mod fleet;
mod order;
mod reload;

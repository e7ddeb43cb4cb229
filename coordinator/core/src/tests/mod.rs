//! The rules, as stories in virtual time.

mod accidents;
mod accounts;
mod claims;
mod dropped;
mod endings;
mod fleet;
mod growth;
mod health;
mod landing;
mod layers;
mod money;
mod night;
mod order;
mod reload;
mod shares;
mod storage;
mod usual_cost;
mod waits;

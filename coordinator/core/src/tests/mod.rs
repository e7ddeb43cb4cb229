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
mod merge_night;
mod merge_queue;
mod money;
mod night;
mod order;
mod pull_requests;
mod reload;
mod repository;
mod reviews;
mod shares;
mod source;
mod storage;
mod timing;
mod usual_cost;
mod waits;

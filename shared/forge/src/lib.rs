//! Clients for the forges that host repositories, pull requests and issues.

pub mod github;

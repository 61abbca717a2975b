//! What a Work and an agent may reach, and where the values of Secrets may never appear.

mod accounts;
mod least_rights;
mod secrets;

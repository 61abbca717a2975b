//! How the agent keeps watch: repair without a broker, watches that fail, and rest.

mod alone;
mod held;
mod rest;
mod restores;
mod telling;
mod watches;

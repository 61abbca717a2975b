//! The manual is true: its references are current, its links lead somewhere, and its commands
//! and examples work.

mod commands;
mod examples;
mod links;
mod messages;
mod pages;
mod references;
mod shell;
mod tutorial;

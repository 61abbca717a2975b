//! What the agent reports, and how it keeps watch: health, feedback, reasons, repair and rest.

mod alone;
mod built_in;
mod custom;
mod explaining;
mod floods;
mod rest;
mod watches;

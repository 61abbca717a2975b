//! What the agent reports: health, feedback and reasons, also under a flood of changes.

mod built_in;
mod custom;
mod explaining;
mod expressions;
mod floods;
mod jobs;
mod settling;
mod workspace_rules;

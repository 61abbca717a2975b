//! Commands that operate a fleet, and put questions to it.

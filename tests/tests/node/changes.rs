//! What a new revision, a rollback or a deletion does to running pods.

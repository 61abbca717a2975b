//! The calls that edit and watch many clusters at once.

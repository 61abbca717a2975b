//! Notifiers, against receivers that fail, stall and come back.

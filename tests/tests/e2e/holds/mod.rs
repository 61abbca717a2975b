//! Windows, freezes and pins.

//! Tests of the real binary and of the library's public API. They are one program, so that it is linked once.

mod support;

mod commands;
mod delivery;
mod erase;
mod processor;
mod shutdown;

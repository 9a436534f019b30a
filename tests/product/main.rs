//! Tests of the real binary and of the library's public API. They are one program, so that it is linked once.

mod support;

mod accounting;
mod api;
mod calls;
mod commands;
mod commitments;
mod conversations;
mod damaged_captures;
mod delivery;
mod dialects;
mod erase;
mod faults;
mod forwarding;
mod inputs;
mod layers;
mod ledger;
mod limits;
mod manual;
mod migrations;
mod processor;
mod receiving;
mod released;
mod scrubbing;
mod sealing;
mod shutdown;
mod witness;

//! Evidence of an AI agent's tool calls.
pub mod evidence;
mod json;

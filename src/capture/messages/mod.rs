//! What stands inside chat messages: the calls that a model asks for, the calls that its provider ran, and
//! answers to requests for approval.
//!
//! Providers and frameworks spell the same few shapes differently, so one walk in `part` knows all the spellings.

mod history;
mod output;
mod part;

pub(super) use self::history::{Approval, answered_with, approvals, calls_by_id, last_calls};
pub(super) use self::output::{
    AskedCall, HostedReport, Shape, lists_output_tool, offers_hosted_tools, read_output,
};
pub(super) use self::part::{Call, unquoted};

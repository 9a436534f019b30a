//! HTTP and TLS, set up in one way for every purpose. It knows nothing of what is sent.

pub(crate) mod body;
pub(crate) mod client;
pub(crate) mod listener;
pub(crate) mod tls;
pub(crate) mod tokens;

//! How requests begin and end, and how questions, notifications and cancellation travel: in a
//! session, or with none.

mod batch;
mod call;
mod calls;
mod deployment;
mod engine;
mod listen;
mod observe;
mod operate;
mod questions;
mod serve;
mod session;
mod sessions;
mod stateless;
mod tasks;

pub(crate) use call::{Call, Exchange, Output};
pub(crate) use calls::Permit;
#[cfg(feature = "http")]
pub(crate) use deployment::items;
pub(crate) use deployment::{Deployment, Place};
pub(crate) use engine::Engine;
pub(crate) use serve::Caller;
pub(crate) use session::{Session, SessionId};
pub(crate) use sessions::Facts;

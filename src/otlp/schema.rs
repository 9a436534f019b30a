//! The fields of `proto/`: for each message, a module with its field numbers and its `SCHEMA`.

#![allow(dead_code, unused_imports)]

pub struct Message(pub &'static [Field]);

pub struct Field {
    pub name: &'static str,
    pub json: &'static str,
    pub number: u32,
    pub repeated: bool,
    pub kind: Type,
}

#[derive(Clone, Copy)]
pub enum Type {
    Message(&'static Message),
    Enum(&'static [(&'static str, i32)]),
    Text,
    Hex,
    Base64,
    Bool,
    Double,
    Int64,
    Unsigned,
    ZigZag,
    Fixed32,
    Fixed64,
}

include!(concat!(env!("OUT_DIR"), "/schema.rs"));

//! Bytes, files and archives, and which of them an input may name.

pub mod access;
pub mod archive;
pub mod bytes;
pub mod cursor;
pub mod files;
pub mod input;
pub mod plain;

//! The general renderer: which fields a line has, and the text of each.

pub mod fields;
pub mod flags;
pub mod head;
pub mod instruction;
pub mod layout;
pub mod line;
pub mod lookups;
pub mod notes;
pub mod places;
pub mod records;

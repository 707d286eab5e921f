//! Hands segments and slices to the workers, and puts their results in order.

pub mod budget;
pub mod in_order;
pub mod merge;
pub mod order;
pub mod pool;
pub mod queues;
pub mod unordered;

//! Threads and address maps, as they were at any moment.

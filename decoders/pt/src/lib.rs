//! Intel Processor Trace.

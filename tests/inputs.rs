//! Each kind of input beside a plain perf.data: Android's, a board's and one that is packed; and the advice for each.

mod support;

mod inputs {
    mod advice;
    mod android;
    mod boards;
    mod kit;
    mod packed;
}

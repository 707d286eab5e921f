//! Finding a file, and its code, symbols and source lines.

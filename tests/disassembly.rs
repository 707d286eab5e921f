//! The text of instructions in `annotate` and `script`.

mod support;

use support::command::{text, trace};

/// GNU objdump shows the same table and conditions.
#[test]
fn thumb_code_has_its_conditions_and_its_data_is_no_code() {
    let listing = text(&trace("etm-thumb"), "annotate --all execute handle_request");
    assert!(listing.contains("... 4 bytes of data") && !listing.contains(" 101a8:"), "{listing}");
    assert!(listing.contains("10266:  moveq r0, r2") && listing.contains("10270:  movne r0, #1"), "{listing}");
    assert!(text(&trace("etm-thumb"), "script --insn-trace=disasm -F ip,disasm").contains("movne r0, #1"));
}

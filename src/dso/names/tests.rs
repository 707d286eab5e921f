//! Names as people type them, against names as compilers make them.

use unspool_flow::Offset;
use unspool_testkit::elf_file::{AARCH64, ElfFile, FUNCTION, RESOLVER, X86_64};

use super::{FunctionNames, shorten, split_names};
use crate::dso::tests::load;

const SUBMIT: &str = "ex::Book<unsigned long>::submit(ex::Order const&)";
const FMT: &str = "<demo::Book<T> as core::fmt::Display>::fmt";
const SORT: &str = "void std::sort<std::pair<int, long>*>(std::pair<int, long>*, std::pair<int, long>*)";

#[test]
fn a_function_has_many_names() {
    let cases: [(&str, &[&str], &[&str]); 14] = [
        (
            SUBMIT,
            &["submit", "Book::submit", "Book<unsigned long>::submit", "submit(Order const &)", "::ex::Book::submit"],
            &["ubmit", "Book", "ex::submit", "submit()", "Book<int>::submit", "::submit", "Order", ""],
        ),
        (SUBMIT, &["*submit*", "Book::*", "sub?it", "ex::*"], &["mit*", "Order::*"]),
        (SORT, &["sort", "std::sort", "sort<pair<int,long>*>"], &["pair", "void"]),
        ("A::get[abi:cxx11]() const", &["get", "get()", "A::get() const"], &["get() &&"]),
        ("bool A::operator< <int>(int)", &["operator<", "A::operator<"], &["operator<<"]),
        ("A::operator*()", &["operator*"], &["operator()"]),
        ("operator new[](unsigned long)", &["operator new[]"], &["operator new", "new"]),
        ("f()::{lambda(int)#1}::operator()(int) const", &["operator()", "f::{lambda(int)#1}::operator()"], &["f"]),
        ("(anonymous namespace)::f(int) [clone .isra.0]", &["f", "f(int)"], &["isra"]),
        ("non-virtual thunk to A::f()", &[], &["f"]),
        (FMT, &["fmt", "Book::fmt", "Display::fmt", "<Book as Display>::fmt"], &["<Book as Debug>::fmt"]),
        ("demo::map::<fn() -> u8>", &["map", "demo::map"], &["u8"]),
        ("net/http.(*conn).serve", &["serve", "conn.serve", "http.(*conn).serve"], &["conn"]),
        ("free@plt", &["free*"], &["free"]),
    ];
    for (name, fitting, others) in cases {
        let fits = |typed: &str| FunctionNames::new([typed]).has_inlined(name, None);
        assert!(fits(name), "{name}");
        fitting.iter().for_each(|typed| assert!(fits(typed), "{typed} for {name}"));
        others.iter().for_each(|typed| assert!(!fits(typed), "{typed} for {name}"));
    }
}

#[test]
fn a_place_is_within_a_function_of_a_file_with_that_ending() {
    let fits = |typed| FunctionNames::new([typed]).has_inlined("f", Some(("/src/net/book.cc", 10..=20)));
    assert_eq!(["book.cc:10", "net/book.cc:20", "book.cc:21", "ook.cc:10"].map(fits), [true, true, false, false]);
}

#[test]
fn a_name_takes_the_symbols_of_a_file_that_it_fits_best() {
    let symbols = [
        "read",
        "_ZN1A4readEv",
        "_ZN1A3getEi",
        "_ZN1A3getEv",
        "_ZN1A3getEv.cold",
        "put.constprop.0",
        "camlShop__refund_12",
    ];
    let file = ElfFile::new(X86_64).code(".text", 0x1000, &[0xc3; 0x100]);
    let file =
        (0x1000..).step_by(16).zip(symbols).fold(file, |file, (at, name)| file.symbol(".text", name, at, 16, FUNCTION));
    let dso = load(file.symbol(".text", "__alias@@V1", 0x1000, 16, FUNCTION), true);
    let chosen = |typed| {
        let names = FunctionNames::new([typed]);
        Vec::from_iter(dso.symbols().iter().filter(|symbol| names.has(&dso, symbol)).map(|symbol| symbol.index))
    };
    let typed = ["read", "A::read", "get", "_ZN1A3getEi", "put", "__alias", "Shop.refund"];
    assert_eq!(typed.map(chosen), [&[0][..], &[1], &[2, 3], &[2], &[5], &[0], &[6]]);
}

#[test]
fn an_indirect_function_stands_for_its_implementations() {
    // lea 0x1020(%rip),%rax; ret. adrp x0, 0x1000; add x0, x0, #0x20.
    for (machine, resolver) in [(X86_64, b"\x48\x8d\x05\x19\0\0\0\xc3"), (AARCH64, b"\0\0\0\x90\0\x80\0\x91")] {
        let file = (ElfFile::new(machine).code(".text", 0x1000, &[&resolver[..], &[0; 0x28]].concat()))
            .symbol(".text", "copy", 0x1000, 8, RESOLVER)
            .symbol(".text", "other", 0x1010, 8, FUNCTION)
            .symbol(".text", "with_vectors", 0x1020, 8, FUNCTION);
        let (dso, names) = (load(file, true), FunctionNames::new(["copy"]));
        let chosen = [0x1000, 0x1010, 0x1020].map(|offset| names.has(&dso, dso.symbol(Offset(offset)).unwrap()));
        assert_eq!(chosen, [false, false, true]);
    }
}

#[test]
fn commas_in_brackets_and_operators_do_not_split_a_list() {
    let names = ["Table<int, long>::grow(int, char)", "operator<", "A::operator->()", "f<fn(u8, u8) -> u8>", "main"];
    assert_eq!(Vec::from_iter(split_names(&names.join(","))), names);
}

#[test]
fn names_shrink_from_the_middle() {
    let cases = [
        (SUBMIT, 49, SUBMIT),
        (SUBMIT, 48, "ex::Book<unsigned long>::submit(Order const&)"),
        (SUBMIT, 40, "ex::Book<…>::submit(Order const&)"),
        (SUBMIT, 20, "e…Book<…>::submit(…)"),
        (SUBMIT, 12, "ex…submit(…)"),
        (SORT, 40, "std::sort<pair<…>*>(pair<…>*, pair<…>*)"),
        ("bool std::operator< <char, long>(char, long)", 24, "std::operator< <…>(…)"),
        (FMT, 30, "<Book<T> as Display>::fmt"),
        ("a_long_name_in_plain_c", 10, "a_long…n_c"),
    ];
    for (name, width, short) in cases {
        assert_eq!(shorten(name, width), short);
    }
}

#[test]
fn any_text_can_be_a_name() {
    let pieces = [
        "operator", "::", "<", ">", "(", ")", "(*", " ", " as ", "é", ".", "*", ",", "->", "a", ".cold", "@", ":1",
        "[]",
    ];
    unspool_fuzz::run(3000, |random| {
        let mut text = || String::from_iter((0..random.index(12)).map(|_| random.pick(&pieces)));
        let (typed, name) = (text(), text());
        FunctionNames::new([&typed]).has_inlined(&name, None);
        assert_eq!(Vec::from_iter(split_names(&typed)).join(","), typed);
        let width = random.index(20);
        assert!(shorten(&name, width).chars().count() <= width, "{name} in {width}");
    });
}

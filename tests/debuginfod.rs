//! Fetching by build ID, from a server of the test's own on the loopback interface.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use support::command::{Printed, once, run, trace, unspool};

const WORDS: &str = "script --itrace=c -F ip,sym,srcline";

/// Answers each request whose path ends in one of the names. Returns its URL, and the paths that it is asked for.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> (String, Receiver<String>) {
    let (listener, (asked, paths)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let file = files.iter().find(|(name, _)| path.ends_with(name));
            let (status, body) = file.map_or(("404 Not Found", &[][..]), |(_, bytes)| ("200 OK", bytes));
            _ = asked.send(path.to_owned());
            let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (url, paths)
}

/// On `pt-demo`, with none of its files at hand, and no setting of this machine such as a proxy.
fn decode(home: &Path, url: &str) -> Printed {
    let mut command = unspool();
    command.env_clear().env("HOME", home).env("DEBUGINFOD_URLS", url).args(WORDS.split(' '));
    command.env("DEBUGINFOD_TIMEOUT", "3").env("DEBUGINFOD_RETRY_LIMIT", "0");
    run(command.arg("-i").arg(trace("pt-demo/perf.data")).arg("--symfs").arg(home))
}

#[test]
#[ignore = "needs libdebuginfod"]
fn a_program_and_its_debug_file_are_fetched_once() {
    let (home, program) = (tempfile::tempdir().unwrap(), trace("pt-demo/root/usr/bin/demo"));
    let copy = |option: &str| {
        run(Command::new("objcopy").args(["-I", "elf64-little", option]).arg(&program).arg(home.path().join("copy")));
        fs::read(home.path().join("copy")).unwrap()
    };
    let (url, asked) = serve(vec![("/executable", copy("--strip-all")), ("/debuginfo", fs::read(&program).unwrap())]);
    let expected = once(&trace("pt-demo"), WORDS);
    assert!(expected.contains("handle_request") && expected.contains("demo.c:"));
    for requests in [2, 0] {
        let Printed { out, err } = decode(home.path(), &url);
        assert!(out == expected, "{err}");
        assert_eq!(asked.try_iter().count(), requests);
    }
    assert!(home.path().join(".cache/debuginfod_client").is_dir());
}

#[test]
#[ignore = "needs libdebuginfod"]
fn a_file_of_another_build_is_not_used() {
    let (url, _) = serve(vec![("/executable", fs::read(trace("pt-multi/root/usr/bin/sort")).unwrap())]);
    let Printed { out, err } = decode(tempfile::tempdir().unwrap().path(), &url);
    assert!(!out.contains("handle_request") && err.contains("/executable has build ID"), "{err}");
}

#[test]
fn a_server_that_does_not_answer_is_named_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let Printed { err, .. } = decode(tempfile::tempdir().unwrap().path(), &url);
    assert_eq!(err.matches("DEBUGINFOD_URLS: ").count(), 1, "{err}");
}

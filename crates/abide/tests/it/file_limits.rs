//! A low limit on open files.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::{clones::*, support::*};

#[test]
fn commands_wait_for_room_under_a_hard_limit() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate((0..60).map(|number| number.to_string())),
        ("root", _) | (_, 1) => report(request),
        _ => shell(format!("{}; echo ran", until_marked("go"))),
    });
    let mut run = sandbox.sh("ulimit -n 160; exec $ABIDE run root --max-concurrency 8").spawn();
    run.runs_until(|_| sandbox.requests().len() > 60);
    sandbox.mark("go");
    assert_eq!(run.exits(0).stdout, "ran\n".repeat(60));
}

#[test]
fn only_abide_and_its_own_git_have_a_raised_limit() {
    let sandbox = repository(Store::Sqlite, "", |request| match request.turns {
        0 => shell("echo new > edited; ulimit -Sn; grep 'open files' /proc/$PPID/limits"),
        _ => report(request),
    });
    sandbox.write(".git/info/attributes", "edited filter=note\n");
    sandbox.sh("git config filter.note.clean 'ulimit -Sn >> $MARKS/git; cat'").succeeds();

    let run = sandbox.sh("ulimit -Sn 200; ulimit -Hn 900; exec $ABIDE run Go").succeeds();

    let words: Vec<_> = run.stdout.split_whitespace().collect();
    assert_eq!(words, ["200", "Max", "open", "files", "900", "900", "files"]);
    let in_git = sandbox.marks("git");
    assert!(!in_git.is_empty() && in_git.iter().all(|limit| limit == "900"), "{in_git:?}");
}

#[test]
fn a_server_refuses_the_connections_that_it_has_no_files_for() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let mut server = sandbox.sh("ulimit -n 160; exec $ABIDE serve --listen=127.0.0.1:0").spawn();
    server.wait_for_output("serving");
    let address = server.printed().split('/').nth(2).unwrap().to_owned();

    let mut open = Vec::new();
    let statuses = (0..200).map(|_| {
        let (mut socket, mut line) = (TcpStream::connect(&address).unwrap(), [0; 12]);
        socket.write_all(b"GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        socket.read_exact(&mut line).unwrap();
        open.push(socket);
        String::from_utf8_lossy(&line[9..]).into_owned()
    });
    assert_eq!(statuses.collect::<Vec<_>>(), [vec!["200"; 80], vec!["503"; 120]].concat());
}

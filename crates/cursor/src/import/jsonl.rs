//! Reads the SDK's JSONL store, which is four files with one record per line.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use super::{
    ImportError, Omission,
    contents::{Add, Contents},
    if_present,
};

pub(super) const AGENTS: &str = "agents.ndjson";

const FILES: [(&str, Add); 4] = [
    (AGENTS, Contents::add_agent),
    ("runs.ndjson", Contents::add_run),
    ("run_events.ndjson", Contents::add_event),
    ("checkpoints.ndjson", Contents::add_blob),
];

pub(super) fn read(dir: &Path) -> Result<Contents, ImportError> {
    let mut contents = Contents::default();
    for (name, add) in FILES {
        let path = dir.join(name);
        read_file(&path, add, &mut contents).map_err(|it| ImportError::unreadable(&path, it))?;
    }
    Ok(contents)
}

fn read_file(path: &Path, add: Add, contents: &mut Contents) -> io::Result<()> {
    let Some(file) = if_present(File::open(path))? else { return Ok(()) };
    for (number, line) in (1_u64..).zip(BufReader::new(file).split(b'\n')) {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if !line.is_empty()
            && let Err(why) = add(contents, line)
        {
            contents.left_out.push(Omission::new(format_args!("{}:{number}", path.display()), why));
        }
    }
    Ok(())
}

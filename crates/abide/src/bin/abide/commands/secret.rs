//! `secret`: manages secrets that are saved on this machine, outside any project or store.

use std::{
    env,
    io::{self, BufRead, IsTerminal, Read, Write},
};

use abide::{
    host::secret_file,
    tools::{SecretFile, SecretFileError},
};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::{
    args::Secret,
    exit::{Exit, Failure, Result},
    output::{self, json, note},
    signals::stop_on_signal,
};

/// Allows for a byte order mark, a line ending, and one more byte to detect an oversized value.
const MAX_INPUT_BYTES: u64 = SecretFile::MAX_VALUE_BYTES as u64 + 6;
/// A terminal discards input beyond this length on one line.
const MAX_TYPED_BYTES: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

pub(super) async fn dispatch(command: Secret) -> Result {
    let file = secret_file()?;
    match command {
        Secret::Set { name, value } if value.is_empty() && !name.contains('=') => {
            set(&file, &name).await?;
        }
        Secret::Set { .. } => {
            return Err(Failure::usage(
                "do not pass the value as an argument, which other users and shell history can \
                 see: run `abide secret set NAME`, and type it or pipe it in",
            ));
        }
        Secret::List { json } => {
            for name in file.read().map_err(Failure::usage)?.keys() {
                if json { json::print(&json!({"name": name}))? } else { output::print(name)? }
            }
        }
        Secret::Rm { name } => {
            if !file.remove(&name).map_err(Failure::usage)? {
                let fix = "see `abide secret list`";
                return Err(Failure::usage(format!("there is no secret {name}; {fix}")));
            }
            note(format_args!("removed {name}"));
        }
    }
    Ok(Exit::Finished)
}

async fn set(file: &SecretFile, name: &str) -> Result<()> {
    SecretFile::check_name(name).map_err(Failure::usage)?;
    let input = if io::stdin().is_terminal() { ask(name).await } else { read_piped() };
    let input = input.map_err(|error| Failure::usage(format!("cannot read the value: {error}")))?;
    let text = String::from_utf8(input).map_err(|_| Failure::usage(SecretFileError::Value))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let value = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text);
    file.set(name, value).map_err(Failure::usage)?;

    note(format_args!("saved {name} in {}", file.folder().display()));
    if env::var(name).is_ok_and(|set| set != value && !set.trim().is_empty()) {
        tracing::warn!("{name} is also in the environment, which takes precedence");
    }
    if value.trim().len() < abide::Secrets::MIN_VALUE_BYTES {
        tracing::warn!("the value is too short to be redacted");
    }
    Ok(())
}

fn read_piped() -> io::Result<Vec<u8>> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut input)?;
    Ok(input)
}

/// Reads one line from the terminal without echoing it.
async fn ask(name: &str) -> io::Result<Vec<u8>> {
    // Catch signals, so that echo is restored before the process exits.
    let stop = stop_on_signal().map_err(|failure| io::Error::other(failure.message()))?;
    let _echo_guard = EchoGuard::begin()?;
    write!(io::stderr(), "Value of {name} (hidden): ")?;
    let line = spawn_blocking(|| {
        let mut line = Vec::new();
        io::stdin().lock().read_until(b'\n', &mut line).map(|_| line)
    });
    let line = stop.run_until_cancelled(line).await.ok_or(io::ErrorKind::Interrupted)???;
    if line.len() > MAX_TYPED_BYTES || rustix::io::ioctl_fionread(io::stdin())? > 0 {
        let fix = format!("pipe it in, as in `abide secret set {name} < FILE`");
        return Err(io::Error::other(format!("the input is more than one short line: {fix}")));
    }
    Ok(line)
}

/// Disables the terminal's echo until it is dropped.
struct EchoGuard(Termios);

impl EchoGuard {
    fn begin() -> io::Result<Self> {
        let usual = termios::tcgetattr(io::stdin())?;
        let mut silent = usual.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
        Ok(Self(usual))
    }
}

impl Drop for EchoGuard {
    fn drop(&mut self) {
        // Discard the rest of a paste so that it does not reach the shell. Errors are ignored,
        // because the terminal may be gone.
        termios::tcflush(io::stdin(), QueueSelector::IFlush).ok();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
        note("");
    }
}

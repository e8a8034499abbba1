//! One append-only file of lines, and the position up to which it has been read.
//!
//! No file descriptor stays open. Opening the file for each append is cheap compared with the sync,
//! allows any number of active logs, and never writes to a file that git has unlinked.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    mem,
    ops::Range,
    path::{Path, PathBuf},
};

use abide_store_api::{Result, StoreError, limits::MAX_ID_BYTES};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{
    disk::{self, FileStamp, IoContext},
    layout::{format_of, require_supported},
    local::Local,
};

pub(crate) const EXTENSION: &str = ".jsonl";
/// The size limit of a file. A line that would exceed it starts the next file.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Keeps every file under 50 MiB, the size at which git hosts start to warn.
const MAX_LINE_BYTES: usize = 49 << 20;
/// The length of a line prefix that includes the line's revision and its random commit id.
const LINE_PREFIX_BYTES: usize = 56;

/// A non-blank line, with the surrounding white space removed.
#[derive(Clone, Copy)]
pub(crate) struct RawLine<'a> {
    pub(crate) bytes: &'a [u8],
    /// The position of `bytes` in the file.
    pub(crate) offset: u64,
}

impl<'a> RawLine<'a> {
    /// Parses the line. The error message is worded to follow a file name and line number.
    pub(crate) fn parse<T: Deserialize<'a>>(&self) -> Result<T, String> {
        if self.bytes.starts_with(b"\xff\xfe") || self.bytes.starts_with(b"\xfe\xff") {
            return Err("the file is in UTF-16, and must be saved as UTF-8".to_owned());
        }
        let text = str::from_utf8(self.bytes)
            .map_err(|error| format!("not UTF-8 at column {}", error.valid_up_to() + 1))?;
        serde_json::from_str(text).map_err(|error| {
            let problem = error.to_string().replace(" at line 1 column ", " at column ");
            // The message may quote the file and is shown in a terminal, so sanitise and shorten
            // it.
            problem.replace(char::is_control, "\u{fffd}").chars().take(300).collect()
        })
    }

    /// Returns the marker's character, if this line is one of git's conflict markers.
    pub(crate) fn conflict_marker(&self) -> Option<u8> {
        let run = self.bytes.get(..7)?;
        (b"<|=>".contains(&run[0]) && run.iter().all(|byte| *byte == run[0])).then_some(run[0])
    }
}

#[derive(Debug)]
pub(crate) struct LogFile {
    pub(crate) path: PathBuf,
    /// The file's stamp when it was last read or written. `None` until the file exists.
    pub(crate) stamp: Option<FileStamp>,
    /// The end of the last complete line. Any bytes between here and the stamp's size are a torn
    /// tail: the remains of an interrupted write.
    end: u64,
    lines: u64,
    lacks_newline: bool,
    last_line: LastLine,
    staged: Vec<u8>,
    staged_lines: u64,
}

/// The position and prefix of the last line read, which distinguish an append from a rewrite.
#[derive(Debug, Default)]
struct LastLine {
    span: Range<u64>,
    start: Vec<u8>,
}

impl LastLine {
    fn set(&mut self, RawLine { bytes, offset }: RawLine<'_>) {
        self.span = offset..offset + bytes.len() as u64;
        bytes[..bytes.len().min(LINE_PREFIX_BYTES)].clone_into(&mut self.start);
    }

    /// Returns whether a file that has grown still has this line, at the same position and length.
    fn is_in(&self, path: &Path) -> io::Result<bool> {
        let is_line_end = |found: Vec<u8>| matches!(found[..], [b'}', b'\n' | b'\r']);
        Ok(self.span.is_empty()
            || (read_at(path, self.span.start, self.start.len() as u64)? == self.start
                && is_line_end(read_at(path, self.span.end - 1, 2)?)))
    }
}

impl LogFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        let (last_line, staged, staged_lines) = Default::default();
        Self {
            path,
            stamp: None,
            end: 0,
            lines: 0,
            lacks_newline: false,
            last_line,
            staged,
            staged_lines,
        }
    }

    /// Returns whether the file, whose stamp is `now`, still contains everything read from it.
    pub(crate) fn only_grew(&self, now: FileStamp) -> bool {
        let Some(was) = self.stamp.filter(|was| *was != now) else { return true };

        was.is_same_file(&now)
            && now.size_bytes > was.size_bytes
            && self.last_line.is_in(&self.path).unwrap_or(false)
    }

    /// Calls `take` with each unread line. An error from `take` describes what is wrong with the
    /// line.
    pub(crate) fn catch_up(
        &mut self,
        now: FileStamp,
        mut take: impl FnMut(RawLine<'_>) -> Result<(), String>,
    ) -> Result<()> {
        if self.stamp == Some(now) {
            return Ok(());
        }
        let mut file = File::open(&self.path).doing("open", &self.path)?;
        file.seek(SeekFrom::Start(self.end)).doing("read", &self.path)?;
        let unread = file.take(now.size_bytes.saturating_sub(self.end));
        let (mut reader, mut buffer) = (BufReader::with_capacity(1 << 16, unread), Vec::new());
        while reader.read_until(b'\n', &mut buffer).doing("read", &self.path)? > 0 {
            let (bytes, is_ended) = (trim(&buffer), buffer.ends_with(b"\n"));
            if !is_ended && is_torn(bytes) {
                break;
            }
            if !bytes.is_empty() {
                let indent = bytes.as_ptr().addr() - buffer.as_ptr().addr();
                let line = RawLine { bytes, offset: self.end + indent as u64 };
                take(line).map_err(|problem| self.line_error(line, &problem))?;
                self.last_line.set(line);
            }
            self.end += buffer.len() as u64;
            self.lines += u64::from(is_ended);
            self.lacks_newline = !is_ended;
            buffer.clear();
        }
        self.stamp = Some(now);
        Ok(())
    }

    fn line_error(&self, line: RawLine<'_>, problem: &str) -> StoreError {
        let newer = format_of(line.bytes).and_then(|it| require_supported(it, &self.path).err());
        newer.unwrap_or_else(|| {
            let place = format!("{}:{}", self.path.display(), self.lines + 1);
            StoreError::corrupt(place, format!("{problem}; fix it or run `abide store repair`"))
        })
    }

    pub(crate) fn has_torn_tail(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp.size_bytes > self.end)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.last_line.span.is_empty()
    }

    pub(crate) fn has_room_for(&self, line: &[u8]) -> bool {
        self.is_empty() || self.end + ((self.staged.len() + line.len()) as u64) < MAX_FILE_BYTES
    }

    /// Returns whether [`flush`](Self::flush) would change the file.
    pub(crate) fn is_dirty(&self) -> bool {
        !self.staged.is_empty() || self.has_torn_tail()
    }

    /// Queues a line for the next flush, and returns it with the offset that it will have.
    pub(crate) fn stage<'a>(&mut self, bytes: &'a [u8]) -> RawLine<'a> {
        if mem::take(&mut self.lacks_newline) {
            self.staged.push(b'\n');
            self.staged_lines += 1;
        }
        let line = RawLine { bytes, offset: self.end + self.staged.len() as u64 };
        self.staged.reserve(bytes.len() + 1);
        self.staged.extend_from_slice(bytes);
        self.staged.push(b'\n');
        self.staged_lines += 1;
        self.last_line.set(line);
        line
    }

    /// Removes any torn tail, appends the staged lines and syncs the file.
    ///
    /// The file at `mirror` gets the same changes, but is not synced. After an error, the caller
    /// must discard this value and read the file again.
    pub(crate) fn flush(&mut self, mirror: Option<&Path>, local: &Local) -> Result<()> {
        let (path, is_new) = (&self.path, self.stamp.is_none());
        let open =
            |path| File::options().append(true).create(is_new).open(path).doing("open", path);
        let file = open(path)?;
        let before = FileStamp::of_open(&file, path)?;
        if self.stamp.map_or(before.size_bytes > 0, |stamp| stamp != before) {
            return disk::changed_while_in_use(path);
        }
        let mirror_file = mirror.map(open).transpose()?;
        // The mirror is truncated first and appended to last, so a kill never leaves it ahead.
        let truncate =
            || mirror_file.iter().chain([&file]).try_for_each(|file| file.set_len(self.end));
        if self.has_torn_tail() {
            self.report_torn_tail(before.size_bytes - self.end, local);
            truncate().doing("remove the torn tail of", path)?;
        }
        let staged = mem::take(&mut self.staged);
        let appended =
            [&file].into_iter().chain(&mirror_file).try_for_each(|mut it| it.write_all(&staged));
        if let Err(error) = appended.and_then(|()| file.sync_data()) {
            // If this fails too, the file still contains only complete commits and a torn tail.
            truncate().and_then(|()| file.sync_data()).ok();
            for path in mirror.into_iter().chain([path.as_path()]).filter(|_| is_new) {
                fs::remove_file(path).ok();
            }
            return Err(error).doing("append to", path);
        }
        self.end += staged.len() as u64;
        self.lines += mem::take(&mut self.staged_lines);
        self.stamp = FileStamp::of(path)?;
        match self.stamp {
            Some(after) if after.is_same_file(&before) && after.size_bytes == self.end => Ok(()),
            _ => disk::changed_while_in_use(path),
        }
    }

    fn report_torn_tail(&self, size_bytes: u64, local: &Local) {
        // The tail may come from a manual edit rather than a crash, so back it up if possible.
        let kept = local.new_backup().and_then(|backup| {
            let tail = read_at(&self.path, self.end, size_bytes).doing("read", &self.path)?;
            disk::replace(&backup.join("torn-tail"), &tail).map(|()| backup)
        });
        tracing::warn!(
            "{}:{}: dropped a torn tail of {size_bytes} bytes, a commit that was never finished{}",
            self.path.display(),
            self.lines + 1,
            kept.map(|backup| format!(" (saved in {})", backup.display())).unwrap_or_default(),
        );
    }
}

/// Encodes one line, without its newline.
pub(crate) fn encode(line: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = serde_json::to_vec(line).map_err(|error| StoreError::Invalid(error.to_string()))?;
    if bytes.len() <= MAX_LINE_BYTES {
        return Ok(bytes);
    }
    let what = "a commit's line in bytes".to_owned();
    Err(StoreError::TooLarge { what, size: bytes.len() as u64, limit: MAX_LINE_BYTES as u64 })
}

/// Rejects ids and labels that are too long to commit or copy. Only a manual edit produces them.
pub(crate) fn check_labels<'a>(mut labels: impl Iterator<Item = &'a str>) -> Result<(), String> {
    if labels.all(|label| label.len() <= MAX_ID_BYTES) {
        return Ok(());
    }
    Err(format!("an id or label is over the limit of {MAX_ID_BYTES} bytes"))
}

/// Rejects a counter so large that incrementing it could overflow. A manual edit may produce one.
pub(crate) fn check_counter(name: &str, value: u64) -> Result<(), String> {
    if value <= 1 << 62 {
        return Ok(());
    }
    Err(format!("{name} {value} is over the limit of 2^62"))
}

/// Returns every non-blank line of `content`, including damaged ones.
pub(crate) fn split(content: &[u8]) -> impl Iterator<Item = RawLine<'_>> {
    let lines = content.split(|byte| *byte == b'\n').map(trim).filter(|line| !line.is_empty());
    let start = content.as_ptr().addr();
    lines.map(move |bytes| RawLine { bytes, offset: (bytes.as_ptr().addr() - start) as u64 })
}

/// Strips what editors add: a byte order mark, a carriage return and spaces.
pub(crate) fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

/// Returns whether a last line without a newline looks like the result of a crash.
///
/// A crash leaves the start of a JSON object, followed by the end of the file or by zero-filled
/// blocks that were never written.
fn is_torn(line: &[u8]) -> bool {
    let written = line.split(|byte| *byte == 0).next().unwrap_or_default();
    let is_incomplete =
        |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).is_err_and(|e| e.is_eof());
    match written.first() {
        None => !line.is_empty(),
        // A number truncated after its sign, point or exponent is reported as malformed rather than
        // incomplete, so also try it with a digit appended.
        Some(b'{') => {
            written != line || is_incomplete(line) || is_incomplete(&[line, b"0"].concat())
        }
        Some(_) => false,
    }
}

fn read_at(path: &Path, offset: u64, size_bytes: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(size_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

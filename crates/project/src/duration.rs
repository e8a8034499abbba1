use std::time::Duration;

/// Ten years. Adding much more to a clock's reading would overflow it.
const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

/// Reads a length of time such as `500ms`, `2s`, `1m30s`, `1.5h` or `7d`, of at most ten years.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    // The parser panics on a sum at the very end of a `Duration`'s range, which takes more digits.
    if text.bytes().filter(u8::is_ascii_digit).count() > 18 {
        return Err(InvalidDuration(()));
    }
    // In lower case, so that `5M` is not five months.
    let duration = humantime::parse_duration(&text.trim().to_lowercase());
    duration.ok().filter(|duration| *duration <= MAX).ok_or(InvalidDuration(()))
}

/// Text that [`parse_duration`] cannot read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a length of time with its unit, such as 500ms, 2s, 1m30s or 7d, up to ten years")]
pub struct InvalidDuration(());

use std::time::Duration;

/// The longest duration, ten years. Adding a much longer one to the current time would overflow.
const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

/// Parses a duration such as `500ms`, `2s`, `1m30s`, `1.5h` or `7d`.
///
/// # Errors
///
/// Returns [`InvalidDuration`] if `text` is malformed, has no unit, has more than 18 digits or is
/// longer than ten years.
///
/// # Examples
///
/// ```
/// use abide_project::parse_duration;
///
/// assert_eq!(parse_duration("1m30s")?.as_secs(), 90);
/// assert!(parse_duration("90").is_err());
/// # Ok::<_, abide_project::InvalidDuration>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    // `humantime` panics if the parts add up to the very end of `Duration`'s range. Reaching that
    // takes more than 18 digits.
    if text.bytes().filter(u8::is_ascii_digit).count() > 18 {
        return Err(InvalidDuration(()));
    }
    // Convert to lower case, because `humantime` would read `5M` as five months.
    let duration = humantime::parse_duration(&text.trim().to_lowercase());
    duration.ok().filter(|duration| *duration <= MAX).ok_or(InvalidDuration(()))
}

/// The error that [`parse_duration`] returns for text that is not a valid duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a length of time with its unit, such as 500ms, 2s, 1m30s or 7d, up to ten years")]
pub struct InvalidDuration(());

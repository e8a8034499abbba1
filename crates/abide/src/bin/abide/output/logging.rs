//! Shows the libraries' warnings and notices. `ABIDE_LOG=debug` shows more.

use std::{env, io};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

pub(crate) fn install() {
    let level = env::var("ABIDE_LOG").ok().and_then(|level| level.parse().ok());
    // Dependencies' logs are left out: they can quote queries, headers and URLs.
    let ours = Targets::new().with_target("abide", level.unwrap_or(Level::INFO));
    let lines = tracing_subscriber::fmt::layer().event_format(Plain).with_writer(|| Notes);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "note: ",
            _ => "debug: ",
        })?;
        context.format_fields(writer, event)
    }
}

/// Is given each formatted event whole.
struct Notes;

impl io::Write for Notes {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        super::note(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

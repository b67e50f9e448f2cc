//! The log on standard error: with times for a file or a terminal, with priorities for the journal.

use std::{env, fmt, io::stderr};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub fn start() {
    let log = tracing_subscriber::fmt().with_writer(stderr).log_internal_errors(false);
    if goes_to_journal() { log.event_format(Journal).init() } else { log.with_target(false).init() }
}

/// The last words of any command.
pub fn fatal(message: &str) {
    eprintln!("{}{message}", if goes_to_journal() { priority(Level::ERROR) } else { "hwmuster: " });
}

/// The variable alone proves nothing: it is inherited even where the stream is redirected.
fn goes_to_journal() -> bool {
    let stream = rustix::fs::fstat(stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}

fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        line.write_str(priority(*event.metadata().level()))?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

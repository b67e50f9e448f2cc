//! The log on standard error: text or JSON, with priorities if it goes to the journal.

use std::{env, fmt, io::stderr, sync::OnceLock};

use tracing::{Event, Level, Subscriber, error};
use tracing_subscriber::{
    fmt::{
        FmtContext, FormatEvent, FormatFields, format,
        format::{Writer, debug_fn},
    },
    registry::LookupSpan,
};

use crate::hardware::Text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

static STARTED: OnceLock<LogFormat> = OnceLock::new();

pub fn start_log(log_format: LogFormat) {
    STARTED.set(log_format).ok();
    let log = tracing_subscriber::fmt().with_writer(stderr).log_internal_errors(false);
    let (journal, line) = (goes_to_journal(), format().with_target(false));
    // The other fields repeat what the message says, for programs.
    let message = debug_fn(|line, field, value| match field.name() {
        "message" => line.write_str(&Text::line(&format!("{value:?}"), usize::MAX)),
        _ => Ok(()),
    });
    match log_format {
        LogFormat::Json => log.event_format(Ranked(journal, line.json().flatten_event(true))).init(),
        LogFormat::Text if journal => {
            log.fmt_fields(message).event_format(Ranked(journal, line.without_time().with_level(false))).init();
        }
        LogFormat::Text => log.fmt_fields(message).event_format(line).init(),
    }
}

/// The last words of any command.
pub fn fatal(message: &str) {
    match STARTED.get() {
        Some(LogFormat::Json) => error!("{message}"),
        _ => eprintln!("{}{message}", if goes_to_journal() { priority(Level::ERROR) } else { "hwmuster: " }),
    }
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

/// If true, each line begins with its priority, which the journal takes off again.
struct Ranked<F>(bool, F);

impl<S, N, F> FormatEvent<S, N> for Ranked<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        if self.0 {
            line.write_str(priority(*event.metadata().level()))?;
        }
        self.1.format_event(context, line, event)
    }
}

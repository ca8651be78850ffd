//! Syslog lines: those of RFC 5424, those of RFC 3164, and the latter as daemons write them to files.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::batch::Layout;
use crate::column::{Column, Kind};
use crate::format::{self, Head, TextHead};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::lines;
use crate::moment::{find_zone, to_utc, write_utc};
use crate::records::{Records, Verdict};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
    "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6",
    "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
/// Those that are groups of the expressions below, and stay as they are written.
const TEXT_COLUMNS: [&str; 5] = ["host", "app", "process_id", "message_id", "structured_data"];
const LINES_SAMPLED: usize = 20;

/// Each matches a line up to its message.
static HEADERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let rfc_5424 = r#"(?x) ^<(?<priority>[0-9]{1,3})>1 \ (?<time>[^\ ]+) \ (?<host>[^\ ]+) \ (?<app>[^\ ]+)
        \ (?<process_id>[^\ ]+) \ (?<message_id>[^\ ]+)
        \ (?<structured_data> - | (?: \[ (?: [^\]"] | "(?: [^"\\] | \\. )*" )* \] )+ ) (?: \ | $ )"#;
    let rfc_3164 = r"(?x) ^(?: <(?<priority>[0-9]{1,3})>\ ? )?
        (?<time> [A-Z][a-z]{2} \ +[0-9]{1,2} (?:\ [0-9]{4})? \ [0-9]{2}:[0-9]{2}:[0-9]{2} (?:\.[0-9]+)?
               | [0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+ (?: Z | [+-][0-9:]+ )? ) :?\ +
        (?: (?<host> [^\ ]*[^\ :] ) (?: \ | $ ) )?
        (?: (?<app> [^\ \[:]+ ) (?: \[ (?<process_id> [^\]\ ]* ) \] )? : (?: \ | $ ) )?";
    [rfc_5424, rfc_3164].map(|pattern| Regex::new(pattern).expect("the expressions are right"))
});

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    zone: Option<String>,
    year: Option<u16>,
}

pub(crate) struct Syslog {
    zone: Option<TimeZone>,
    year: Option<u16>,
}

impl Shape {
    pub fn open(&self) -> Result<Syslog, String> {
        Ok(Syslog { zone: self.zone.as_deref().map(find_zone).transpose()?, year: self.year })
    }
}

/// Whether most of the first lines have a priority or a program's tag. Many other files begin lines with a time.
pub(crate) fn is_log(head: &str) -> bool {
    let lines: Vec<&str> =
        head.split(['\n', '\r']).filter(|line| !line.is_empty()).take(LINES_SAMPLED).collect();
    let is_message = |line: &&&str| {
        let found = HEADERS.iter().find_map(|header| header.captures(line));
        found.is_some_and(|found| found.name("priority").or(found.name("app")).is_some())
    };
    lines.iter().filter(is_message).count() * 2 > lines.len()
}

pub(crate) fn read_head(head: TextHead) -> Result<Head, String> {
    let settings = head.settings;
    let shape =
        Shape { zone: settings.get("zone").map(str::to_owned), year: settings.number("year", 1000..=9999)? };
    let names =
        ["facility", "severity", "time", "time_utc"].into_iter().chain(TEXT_COLUMNS).chain(["message"]);
    let columns =
        names.map(|name| Column::typed(name, if name == "time_utc" { Kind::Instant } else { Kind::Text }));
    Ok(Head::at(
        head.start,
        Layout::new(format::Shape::Syslog(shape), columns.collect(), settings),
        Vec::new(),
    ))
}

impl Syslog {
    /// `None` unless the line or the settings tell the year and the zone.
    fn instant(&self, time: &str) -> Option<Timestamp> {
        if time.starts_with(|first: char| first.is_ascii_digit()) {
            return time.parse().ok().or_else(|| to_utc(time.parse().ok()?, self.zone.as_ref()?));
        }
        let zone = self.zone.as_ref()?;
        let read = |text: &str, format| DateTime::strptime(format, text).ok();
        let civil = read(time, "%b %e %Y %H:%M:%S%.f")
            .or_else(|| read(&format!("{} {time}", self.year?), "%Y %b %e %H:%M:%S%.f"))?;
        to_utc(civil, zone)
    }
}

impl Reader for Syslog {
    fn split(&self, input: Input, _: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        Ok(lines::split(input, out))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        frames.read_text(|line, rows| {
            let found = HEADERS.iter().find_map(|header| header.captures(line));
            let found = found.ok_or("it does not begin as a message of RFC 3164 or RFC 5424 does")?;
            let field =
                |name| found.name(name).map(|field| field.as_str()).filter(|&text| text != "-").unwrap_or("");
            let (facility, severity) = match field("priority").parse::<usize>() {
                Ok(priority) => (
                    *FACILITIES.get(priority / 8).ok_or("its priority is above 191")?,
                    SEVERITIES[priority % 8],
                ),
                Err(_) => ("", ""),
            };
            [facility, severity, field("time")].into_iter().for_each(|cell| rows.cells.push(cell));
            rows.cells.push_with(|out| self.instant(field("time")).map(|instant| write_utc(instant, out)));
            TEXT_COLUMNS.into_iter().for_each(|name| rows.cells.push(field(name)));
            rows.cells.push(line[found[0].len()..].trim_start_matches('\u{feff}'));
            Ok(Verdict::Kept)
        })
    }

    fn is_by_lines(&self) -> bool {
        true
    }
}

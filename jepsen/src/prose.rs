//! The small parts of English sentences that faults, checkers and the report share.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

/// A longer list is cut short.
const MAX_ITEMS: usize = 12;

/// The items as in "a, b and c".
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > MAX_ITEMS {
        let rest = items.split_off(MAX_ITEMS - 1);
        items.push(format!("{} more", rest.len()));
    }
    match items.split_last() {
        None => "nothing".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// Numbered things, as in "server 1" or "servers 1 and 3".
pub fn numbered(one: &str, many: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    match numbers[..] {
        [] => format!("no {one}"),
        [only] => format!("{one} {only}"),
        _ => format!("{many} {}", list(numbers)),
    }
}

/// A length of time, with two or three digits.
pub fn length(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}

/// The text with a capital letter at its start and a full stop at its end.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

/// The text as one word of a shell's command line.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).unwrap_or(text.into())
}

//! Choosing the part of a failed container's standard error that says why it failed.
//!
//! Its very end often does not: a JVM prints an exception, then a hundred frames, and then the log
//! of its shutdown. So long stacks are folded, and exceptions from further up are quoted first.

use triply_proto::limits::cut;

/// How much of the file's end is searched.
pub const SEARCHED_BYTES: u64 = 256 << 10;
/// With the words around it, this fits in a container's diagnostics.
const EXCERPT_BYTES: usize = 3 << 10;
const LINE_BYTES: usize = 400;
const FRAMES_KEPT: usize = 3;
const EXCEPTIONS_QUOTED: usize = 4;
const GAP: &str = "[...]";

pub fn excerpt(stderr: &str) -> String {
    if stderr.len() <= EXCERPT_BYTES {
        return stderr.to_owned();
    }
    let lines = folded(stderr);
    let mut exceptions: Vec<usize> = Vec::new();
    for (at, line) in lines.iter().enumerate().rev().filter(|(_, line)| names_exception(line)) {
        let is_repeat = exceptions.iter().any(|other| lines[*other] == *line);
        if !is_repeat && exceptions.len() < EXCEPTIONS_QUOTED {
            exceptions.push(at);
        }
    }

    // Each exception has its room set aside, and the last lines get the rest.
    let quoted_bytes = |at: &usize| lines[*at].len() + GAP.len() + 2;
    let mut room = EXCERPT_BYTES - GAP.len() - exceptions.iter().map(quoted_bytes).sum::<usize>();
    let mut tail = lines.len();
    while tail > 0 && (exceptions.contains(&(tail - 1)) || lines[tail - 1].len() < room) {
        tail -= 1;
        if !exceptions.contains(&tail) {
            room -= lines[tail].len() + 1;
        }
    }
    let earlier = exceptions.iter().rev().copied().filter(|at| *at < tail);
    let (mut excerpt, mut next) = (Vec::new(), 0);
    for at in earlier.chain(tail..lines.len()) {
        excerpt.extend((at > next).then_some(GAP));
        excerpt.push(&lines[at]);
        next = at + 1;
    }
    excerpt.join("\n")
}

/// The lines, with long ones cut, and with only the first frames of each of a JVM's stacks.
fn folded(stderr: &str) -> Vec<String> {
    let is_frame =
        |line: &str| line.starts_with(['\t', ' ']) && line.trim_start().starts_with("at ");
    let lines: Vec<_> = stderr.lines().collect();
    let mut folded = Vec::new();
    for run in lines.chunk_by(|one, next| is_frame(one) && is_frame(next)) {
        for line in run.iter().take(FRAMES_KEPT) {
            let mut line = (*line).to_owned();
            cut(&mut line, LINE_BYTES);
            folded.push(line);
        }
        if run.len() > FRAMES_KEPT {
            folded.push(format!("\t[... {} more frames]", run.len() - FRAMES_KEPT));
        }
    }
    folded
}

/// Whether the line is the heading of an exception in Java, Scala or Python, or of a panic.
fn names_exception(line: &str) -> bool {
    const HEADINGS: [&str; 4] = ["Exception in thread ", "Caused by: ", "panic: ", "fatal error: "];
    let first_word = line.split([':', ' ']).next().unwrap_or_default();
    HEADINGS.iter().any(|heading| line.starts_with(heading))
        || ["Exception", "Error", "Throwable"].iter().any(|end| first_word.ends_with(end))
        || line.contains(" panicked at ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(count: usize) -> String {
        (0..count).map(|line| format!("\tat org.example.Job.run(Job.java:{line})\n")).collect()
    }

    #[test]
    fn an_exception_and_its_cause_outlast_their_frames_and_the_log_that_follows() {
        let thrown = "org.example.JobException: the job failed";
        let cause = "Caused by: java.io.FileNotFoundException: /data/in";
        let trace = format!("{thrown}\n{}{cause}\n{}", frames(200), frames(200));
        let short = excerpt(&trace);
        assert!(short.starts_with(thrown) && short.contains(cause), "{short}");
        assert!(short.ends_with("(Job.java:2)\n\t[... 197 more frames]"), "{short}");

        let long = excerpt(&format!("{trace}{}goodbye", "INFO shutting down\n".repeat(500)));
        assert!(long.starts_with(&format!("{thrown}\n{GAP}\n{cause}\n{GAP}\nINFO")), "{long}");
        assert!(long.ends_with("\ngoodbye") && long.len() <= EXCERPT_BYTES, "{long}");
    }

    #[test]
    fn short_output_is_whole_and_no_output_is_too_long() {
        assert_eq!(excerpt(&frames(10)), frames(10));
        let errors: String =
            (0..99).map(|n| format!("KeyError: {n} {}\n", "é".repeat(900))).collect();
        for output in [errors, "x".repeat(100_000), "\n".repeat(100_000)] {
            assert!((1..=EXCERPT_BYTES).contains(&excerpt(&output).len()));
        }
    }
}

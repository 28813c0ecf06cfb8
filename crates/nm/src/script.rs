//! The bash script that starts a container, with YARN's rules of expansion
//! (`ContainerExecutor.writeLaunchEnv`).

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use triply_proto::v1::Launch;

/// What MapReduce needs from Java 17 on. The first flag makes Java 8 pass over the others.
const ADD_OPENS: &str = "-XX:+IgnoreUnrecognizedVMOptions \
    --add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED \
    --add-exports=java.base/sun.net.util=ALL-UNNAMED";

/// Linux starts no program with a longer argument or variable, the closing NUL included.
const MAX_STRING_BYTES: usize = 128 << 10;
/// A longer command is not passed as an argument. This leaves room for its variables to expand.
const MAX_ARGUMENT_BYTES: usize = MAX_STRING_BYTES / 2;

const PREAMBLE: &str = r#"#!/bin/bash
cannot_set() { echo "The variable $1 cannot be set as written." >&2; exit 1; }"#;

pub type Variables = BTreeMap<String, String>;

/// The node's `inherited` and `imposed` values stay literal. The others, and the commands, are not
/// escaped, because YARN's clients rely on bash to read their `$VAR`, quotes and redirections.
pub struct Script<'a> {
    pub launch: &'a Launch,
    /// The launch's own variables override these.
    pub inherited: &'a Variables,
    /// Each is appended to the launch's own value, as Hadoop's `admin-env` is.
    pub admin: &'a Variables,
    /// These override all others.
    pub imposed: &'a Variables,
    pub log_dir: &'a str,
}

impl Script<'_> {
    pub fn write(&self) -> Result<String> {
        let mut lines = vec![PREAMBLE.to_owned()];
        for (name, value) in self.inherited.iter().chain(self.imposed) {
            check_variable(name, value)?;
            lines.push(format!("export {name}={} || cannot_set {name}", quote(value)));
        }
        let own = self.own_variables();
        for name in in_order_of_use(&own) {
            check_variable(name, &own[name])?;
            // `eval` parses each alone, so that a stray quote cannot swallow the lines after it.
            let export = format!("export {name}=\"{}\"", own[name]);
            lines.push(format!("eval {} || cannot_set {name}", quote(&export)));
        }
        lines.push("export JVM_PID=\"$$\"".to_owned());

        let command = expand(&self.launch.commands.join(" "), self.log_dir);
        ensure!(!command.contains('\0'), "its command holds a NUL byte, which bash would drop");
        let runner = if command.len() < MAX_ARGUMENT_BYTES { "exec /bin/bash -c" } else { "eval" };
        lines.push(format!("{runner} \"{command}\"\n"));
        Ok(lines.join("\n"))
    }

    /// The variables that bash expands, with YARN's markers replaced.
    fn own_variables(&self) -> Variables {
        let mut own = self.launch.environment.clone();
        for (name, added) in self.admin {
            own.entry(name.clone())
                .and_modify(|value| *value = format!("{value}:{added}"))
                .or_insert_with(|| added.clone());
        }
        own.retain(|name, _| !self.imposed.contains_key(name));
        for value in own.values_mut() {
            *value = expand(value, self.log_dir);
        }
        own
    }
}

fn check_variable(name: &str, value: &str) -> Result<()> {
    ensure!(!value.contains('\0'), "the variable {name} holds a NUL byte, which no variable can");
    let bytes = name.len() + "=".len() + value.len();
    ensure!(
        bytes < MAX_STRING_BYTES,
        "the variable {name} takes {bytes} bytes, and Linux allows {}; ship its value as a file",
        MAX_STRING_BYTES - 1
    );
    Ok(())
}

/// One word that bash takes literally.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn expand(text: &str, log_dir: &str) -> String {
    text.replace("{{", "$")
        .replace("}}", "")
        .replace("<CPS>", ":")
        .replace("<ADD_OPENS>", ADD_OPENS)
        .replace("<LOG_DIR>", log_dir)
}

/// The names of the variables that `value` refers to.
fn references(value: &str) -> impl Iterator<Item = &str> {
    let after_dollars = value.split('$').skip(1).map(|rest| rest.trim_start_matches(['{', '#']));
    after_dollars.filter_map(|rest| rest.split(|character| !is_name_character(character)).next())
}

/// Puts each variable after those that it refers to, by a depth-first search without recursion.
/// A reference that would close a cycle is ignored.
fn in_order_of_use(variables: &Variables) -> Vec<&str> {
    enum Step<'a> {
        Visit(&'a str),
        Emit(&'a str),
    }

    let (mut ordered, mut visited) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = variables.keys().rev().map(|name| Step::Visit(name)).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Visit(name) => {
                if let Some(value) = variables.get(name)
                    && visited.insert(name)
                {
                    stack.push(Step::Emit(name));
                    stack.extend(references(value).map(Step::Visit));
                }
            }
            Step::Emit(name) => ordered.push(name),
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn output(own: &[(&str, &str)], command: &str) -> String {
        let launch = Launch {
            commands: command.split(' ').map(String::from).collect(),
            environment: variables(own),
            ..Launch::default()
        };
        let inherited = variables(&[("JAVA_HOME", "/jdk"), ("LANG", "C")]);
        let imposed = variables(&[("USER", "o'neil $(echo run)"), ("CONTAINER_ID", "c1")]);
        let script = Script {
            launch: &launch,
            inherited: &inherited,
            admin: &Variables::new(),
            imposed: &imposed,
            log_dir: "/logs/c1",
        };
        let script = script.write().unwrap();
        let run =
            std::process::Command::new("/bin/bash").env_clear().args(["-c", &script]).output();
        String::from_utf8(run.unwrap().stdout).unwrap().trim_end().to_owned()
    }

    #[test]
    fn markers_and_variables_expand_as_in_yarn() {
        let classpath = [("CLASSPATH", "{{JAVA_HOME}}/lib<CPS>$UNSET/x<CPS><LOG_DIR>")];
        assert_eq!(output(&classpath, "printenv CLASSPATH"), "/jdk/lib:/x:/logs/c1");
        assert_eq!(output(&[], "printf %s, '{{LANG}} a' <LOG_DIR> 2>/dev/null"), "C a,/logs/c1,");
    }

    #[test]
    fn a_variable_follows_those_that_it_uses() {
        let own = [("A", "$B-${C}"), ("B", "{{C}}/b"), ("C", "c"), ("X", "x$Y"), ("Y", "y$X")];
        assert_eq!(output(&own, "echo $A $X"), "c/b-c xy");
    }

    #[test]
    fn the_nodes_own_values_win_and_stay_literal() {
        let own = [("CONTAINER_ID", "forged"), ("JAVA_HOME", "/mine")];
        assert_eq!(
            output(&own, "printenv CONTAINER_ID JAVA_HOME USER"),
            "c1\n/mine\no'neil $(echo run)"
        );
    }

    #[test]
    fn a_long_chain_of_variables_needs_no_deep_stack() {
        let chain: Variables =
            (0..50_000).map(|n| (format!("V{n}"), format!("$V{}", n + 1))).collect();
        assert_eq!(in_order_of_use(&chain).last(), Some(&"V0"));
    }
}

//! User data that was written for CloudFormation's helper programs, which call AWS.

use serde_json::Value;

use crate::context::Context;
use crate::dynamic::{decode, encode};

/// The property at `path`, without its signal.
pub fn adapt(cx: &mut Context, path: &str) -> Value {
    if !cx.instance.specification.metadata["AWS::CloudFormation::Init"].is_null() {
        cx.note("Homeport has no cfn-init, so nothing carries out AWS::CloudFormation::Init.");
    }
    match decode(&cx.text(path)).and_then(|script| without_signal(&script)) {
        Some(script) => {
            cx.note("cfn-signal is taken out of the user data: a host's joining is its signal.");
            encode(&script).into()
        }
        None => cx.get(path).clone(),
    }
}

/// `None` if it has none on a line of its own.
fn without_signal(script: &str) -> Option<String> {
    let (mut whole, mut command, mut has_signal) = (String::new(), String::new(), false);
    for line in script.split_inclusive('\n') {
        command += line;
        if line.ends_with("\\\n") {
            continue;
        }
        let words = Vec::from_iter(command.split_whitespace().filter(|it| *it != "-y"));
        whole += match words[..] {
            _ if command.contains([';', '&', '|']) => &command,
            ["yum" | "dnf", "install", "aws-cfn-bootstrap"] => ":\n",
            [program, ..] if program.rsplit('/').next() == Some("cfn-signal") => {
                has_signal = true;
                // The status that it would have reported becomes its own.
                if command.contains("$?") { "(exit $?)\n" } else { ":\n" }
            }
            _ => &command,
        };
        command.clear();
    }
    has_signal.then(|| whole + &command)
}

#[test]
fn only_the_signal_and_its_installation_are_taken_out() {
    let script = "#!/bin/bash -xe\nyum install -y aws-cfn-bootstrap\nyum install -y jq\n\
        /opt/aws/bin/cfn-signal -e $? \\\n  --stack a\ncfn-signal && reboot\necho cfn-signal";
    let kept =
        "#!/bin/bash -xe\n:\nyum install -y jq\n(exit $?)\ncfn-signal && reboot\necho cfn-signal";
    assert_eq!(without_signal(script).as_deref(), Some(kept));
    assert_eq!(without_signal("yum install -y aws-cfn-bootstrap\n"), None);
}

//! `kubectl`, within one namespace: [`Namespace`].

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
pub use tailrace_tests::items;
use tailrace_tests::{wait, workspace};

#[derive(Clone, Copy)]
pub struct Namespace(pub &'static str);

impl Namespace {
    /// Arguments are split at spaces.
    pub fn run(self, arguments: &str) -> Result<String> {
        self.with_input("kubectl", arguments, "")
    }

    pub fn pipe(self, arguments: &str, resource: &Value) -> Result<String> {
        self.with_input("kubectl", arguments, &resource.to_string())
    }

    pub fn pipe_text(self, arguments: &str, yaml: &str) -> Result<String> {
        self.with_input("kubectl", arguments, yaml)
    }

    pub fn helm(self, arguments: &str) -> Result<String> {
        self.with_input("helm", arguments, "")
    }

    fn with_input(self, program: &str, arguments: &str, input: &str) -> Result<String> {
        let mut command = Command::new(program);
        command.args(["-n", self.0]).args(arguments.split(' ')).current_dir(workspace());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("no input")?.write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{program} {arguments} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn get(self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("get -o json {what}"))?)?)
    }

    /// A kubeconfig for the docs' commands, which name no namespace.
    pub fn as_default(self) -> Result<String> {
        let mut config: Value = serde_json::from_str(&self.run("config view --minify --flatten -o json")?)?;
        config["contexts"][0]["context"]["namespace"] = self.0.into();
        Ok(config.to_string())
    }

    /// One file of a Secret.
    pub fn secret(self, name: &str, file: &str) -> Result<String> {
        // Arguments cannot hold spaces, and a template takes tabs as well.
        self.run(&format!("get secret/{name} --template={{{{index\t.data\t{file:?}|base64decode}}}}"))
    }

    pub fn apply(self, kind: &str, name: &str, spec: Value) -> Result<()> {
        self.pipe("apply -f -", &super::resource(kind, name, spec)).map(drop)
    }

    /// Merges these fields into a resource's spec.
    pub fn edit(self, what: &str, spec: Value) -> Result<()> {
        self.run(&format!("patch {what} --type=merge -p {}", json!({"spec": spec}))).map(drop)
    }

    /// Waits until the status of a resource's present generation passes, and returns it.
    pub fn wait_for(self, what: &str, state: &str, passes: impl Fn(&Value) -> bool) -> Result<Value> {
        wait::within(Duration::from_secs(180), &format!("{what} to be {state}"), || {
            let mut resource = self.get(what)?;
            let status = resource["status"].take();
            ensure!(
                status["observedGeneration"] == resource["metadata"]["generation"] && passes(&status),
                "{status}"
            );
            Ok(status)
        })
    }

    pub fn wait_ready(self, what: &str) -> Result<Value> {
        self.wait_for(what, "Ready", |status| condition(status, "Ready")["status"] == "True")
    }

    /// Waits until a condition has this reason, and a message that holds the phrase.
    pub fn wait_reason(self, what: &str, type_: &str, reason: &str, phrase: &str) -> Result<Value> {
        self.wait_for(what, &format!("{reason} ({phrase})"), |status| {
            let found = condition(status, type_);
            found["reason"] == reason && found["message"].as_str().is_some_and(|text| text.contains(phrase))
        })
    }

    /// Waits for an event, and returns the notes of all with that reason, oldest first.
    pub fn wait_events(self, reason: &str, count: usize) -> Result<Vec<String>> {
        wait::until(&format!("{count} {reason} events"), || {
            let events = self.get(&format!(
                "events.events.k8s.io --field-selector=reason={reason} --sort-by=.eventTime"
            ))?;
            let notes: Vec<_> =
                items(&events["items"]).filter_map(|it| it["note"].as_str().map(String::from)).collect();
            ensure!(notes.len() >= count, "there are {notes:?}");
            Ok(notes)
        })
    }
}

pub fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    items(&status["conditions"]).find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

//! Evaluates a case's checks after its agent's runs have ended.

use std::time::Duration;

use abide_project::{Command, evals::Expectation};
use abide_runner::{Prompt, Purpose, Status, SuspendCause, ToolContext, ToolError, Toolset, Usage};
use abide_tools::{CommandLine, CommandTool, CustomTools};
use serde_json::Map;

use super::{CaseError, CaseRun};
use crate::{
    CaseReport, CheckReport,
    checks::{Scope, check_report},
    judge,
    report::excerpt,
    stand_ins::NO_SHELL,
    transcript::Transcript,
};

/// The time limit for a command or a judge.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// Stops a judge that keeps trying to call tools, although it has none.
const MAX_JUDGE_STEPS: u64 = 4;

impl CaseRun<'_> {
    /// Adds the result of every check to `report`, with the tokens used by the agent and judges.
    pub(super) async fn evaluate(&mut self, report: &mut CaseReport) -> Result<(), CaseError> {
        let case = &self.runner.case;
        let transcript = Transcript::read(&self.options.store, &self.agent).await?;
        let scope = |turn| Scope { transcript: &transcript, turn, turns: case.inputs.len() };
        report.usage = transcript.usage;

        // Each run must succeed unless the case has a check on its status. Otherwise an agent that
        // failed immediately would pass every `not_called` check.
        let is_stated = |turn: &usize| {
            let mut about_it = case.checks.iter().filter(|it| it.turn.is_none_or(|it| it == *turn));
            about_it.any(|check| {
                matches!(check.expectation, Expectation::Succeeded(_) | Expectation::Failed(_))
            })
        };
        let unstated = (1..=case.inputs.len()).filter(|turn| !is_stated(turn));
        let mut implied = unstated.map(|turn| scope(Some(turn)).succeeded(true));
        report.checks.extend(implied.find(|check| !check.passed));

        for (position, check) in case.checks.iter().enumerate() {
            let scope = scope(check.turn);
            let found = match &check.expectation {
                Expectation::Succeeded(wanted) => scope.succeeded(*wanted),
                Expectation::Failed(matcher) => scope.failed(matcher),
                Expectation::Calls(calls, count) => scope.calls(calls, *count),
                Expectation::Order(tools) => scope.order(tools),
                Expectation::Reply(matcher) => scope.reply(matcher),
                Expectation::Command(command) => self.command(position, command, scope).await?,
                Expectation::Judge(statement) => {
                    self.judge(position, statement, scope, &mut report.usage).await?
                }
                _ => {
                    return Err(CaseError::Broken(
                        "this version of abide does not support the check".to_owned(),
                    ));
                }
            };
            let turn = check.turn.map(|turn| format!(", for message {turn}")).unwrap_or_default();
            let expected = excerpt(&self.options.secrets.redact(&found.expected)) + &turn;
            report.checks.push(CheckReport { line: Some(check.line), expected, ..found });
        }
        if report.checks.iter().any(|check| !check.passed) {
            report.checks.extend(missing_shell_hint(&transcript));
        }
        Ok(())
    }

    async fn command(
        &mut self,
        position: usize,
        command: &Command,
        scope: Scope<'_>,
    ) -> Result<CheckReport, CaseError> {
        if let Some(earlier) = self.attempt.commands.get(&position) {
            return Ok(earlier.clone());
        }
        let (line, shown) = match command.clone() {
            Command::Shell(line) => (CommandLine::Shell(line.clone()), line),
            Command::Argv(words) => (CommandLine::Argv(words.clone()), words.join(" ")),
        };
        let ran = self.unless_stopped(self.execute(line, scope.answer().ok())).await?;
        let actual = ran.as_ref().map_or_else(ToString::to_string, |_| "it did".to_owned());
        let clean = |text: &str| excerpt(&self.options.secrets.redact(text));
        let found = check_report(
            ran.is_ok(),
            format!("`{}` to exit with 0", clean(&shown)),
            clean(&actual),
        );
        self.attempt.commands.insert(position, found.clone());
        self.runner.slot.save(&*self.options.store, &self.attempt).await?;
        Ok(found)
    }

    /// Runs `line` like a custom tool: it receives no secrets, and leaves no processes behind.
    async fn execute(&self, line: CommandLine, reply: Option<String>) -> Result<(), ToolError> {
        let mut command = CommandTool::new("check", "", line);
        (command.project_dir, command.timeout) = (Some(self.runner.project_dir.clone()), TIMEOUT);
        let context =
            ToolContext::new("check".into(), self.agent.clone(), Purpose::Eval, self.session());
        let tool = CustomTools::new().with(command)?.open(&context.session).await?.pop();
        let input = Map::from_iter([("reply".to_owned(), reply.into())]);
        tool.ok_or("the command could not be prepared")?.call(input, context).await.map(drop)
    }

    async fn judge(
        &self,
        position: usize,
        statement: &str,
        scope: Scope<'_>,
        usage: &mut Usage,
    ) -> Result<CheckReport, CaseError> {
        let expected = format!("a judge to agree: {statement}");
        let reply = match scope.answer() {
            Ok(reply) => reply,
            Err(why) => return Ok(check_report(false, expected, why)),
        };
        let mut options = judge::options(&self.options, &self.runner.judge_model, statement);
        options.name = Some(format!("judge of {}", self.runner.case.id));
        (options.limits.timeout, options.limits.max_steps) = (Some(TIMEOUT), Some(MAX_JUDGE_STEPS));
        let key = format!("{} judge {position}", self.attempt.key);
        let prompt = Prompt::new(judge::prompt(&scope.messages(), &reply)).key("verdict");
        let unavailable =
            |why: &str| (false, format!("the judge was unavailable: {}", excerpt(why)));
        let (passed, why) = match self.send(&key, options, prompt).await {
            Ok(outcome) => {
                *usage += outcome.tree.usage;
                let reason = outcome.reason.unwrap_or_default();
                match outcome.cause {
                    None if outcome.status == Status::Finished => judge::verdict(&outcome.text),
                    None => unavailable(&reason),
                    Some(SuspendCause::Store | SuspendCause::Owned) => {
                        return Err(CaseError::Unfinished(reason));
                    }
                    Some(_) => {
                        self.cancel(&outcome.agent_id, &reason).await?;
                        unavailable(&reason)
                    }
                }
            }
            Err(CaseError::Broken(reason)) => unavailable(&reason),
            Err(unfinished) => return Err(unfinished),
        };
        Ok(check_report(passed, expected, format!("{why}\nthe reply was: {}", excerpt(&reply))))
    }
}

/// Returns a hint about the likely cause of a failure, if the agent requested a shell command that
/// the case did not run.
fn missing_shell_hint(transcript: &Transcript) -> Option<CheckReport> {
    let call = transcript.calls.iter().find(|call| call.state.output == NO_SHELL)?;
    let expected =
        r#"a stand-in for each shell command, or allow = ["shell"] to run them for real"#;
    let actual = format!("this was not run: {}", excerpt(&call.input["command"].to_string()));
    Some(check_report(false, expected.to_owned(), actual))
}

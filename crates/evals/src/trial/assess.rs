//! Makes a case's checks, once its agent's runs have ended.

use std::time::Duration;

use abide_project::{Command, evals::Expectation};
use abide_runner::{Prompt, Purpose, Status, SuspendCause, ToolContext, ToolError, Toolset, Usage};
use abide_tools::{CommandLine, CommandTool, CustomTools};
use serde_json::Map;

use super::{Halt, Sitting};
use crate::{
    CaseReport, CheckReport,
    checks::{Scope, finding},
    judge,
    report::excerpt,
    stand_ins::NO_SHELL,
    transcript::Transcript,
};

/// How long a command or a judge has.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A judge that calls tools, which it has not got, is not asked for ever.
const MAX_JUDGE_STEPS: u64 = 4;

impl Sitting<'_> {
    /// Adds every check to `report`, with what they and the agent cost.
    pub(super) async fn assess(&mut self, report: &mut CaseReport) -> Result<(), Halt> {
        let case = &self.trial.case;
        let transcript = Transcript::read(&self.options.store, &self.agent).await?;
        let scope = |turn| Scope { transcript: &transcript, turn, turns: case.inputs.len() };
        report.usage = transcript.usage;

        // Otherwise an agent that fell over at once would pass every `not_called`.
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
                _ => return Err(Halt::Broken("this abide cannot make that check".to_owned())),
            };
            let turn = check.turn.map(|turn| format!(", for message {turn}")).unwrap_or_default();
            let expected = excerpt(&self.options.secrets.redact(&found.expected)) + &turn;
            report.checks.push(CheckReport { line: Some(check.line), expected, ..found });
        }
        if report.checks.iter().any(|check| !check.passed) {
            report.checks.extend(want_of_a_shell(&transcript));
        }
        Ok(())
    }

    async fn command(
        &mut self,
        position: usize,
        command: &Command,
        scope: Scope<'_>,
    ) -> Result<CheckReport, Halt> {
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
        let found =
            finding(ran.is_ok(), format!("`{}` to exit with 0", clean(&shown)), clean(&actual));
        self.attempt.commands.insert(position, found.clone());
        self.trial.slot.save(&*self.options.store, &self.attempt).await?;
        Ok(found)
    }

    /// Runs `line` as a custom tool is run: with no secrets, and with nothing left when it ends.
    async fn execute(&self, line: CommandLine, reply: Option<String>) -> Result<(), ToolError> {
        let mut command = CommandTool::new("check", "", line);
        (command.project_dir, command.timeout) = (Some(self.trial.project_dir.clone()), TIMEOUT);
        let context =
            ToolContext::new("check".into(), self.agent.clone(), Purpose::Eval, self.session());
        let tool = CustomTools::new().with(command)?.open(&context.session).await?.pop();
        let input = Map::from_iter([("reply".to_owned(), reply.into())]);
        tool.ok_or("the command was not readied")?.call(input, context).await.map(drop)
    }

    async fn judge(
        &self,
        position: usize,
        statement: &str,
        scope: Scope<'_>,
        usage: &mut Usage,
    ) -> Result<CheckReport, Halt> {
        let expected = format!("a judge to agree: {statement}");
        let reply = match scope.answer() {
            Ok(reply) => reply,
            Err(why) => return Ok(finding(false, expected, why)),
        };
        let mut options = judge::options(&self.options, &self.trial.judge_model, statement);
        options.name = Some(format!("judge of {}", self.trial.case.id));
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
                        return Err(Halt::Unfinished(reason));
                    }
                    Some(_) => {
                        self.cancel(&outcome.agent_id, &reason).await?;
                        unavailable(&reason)
                    }
                }
            }
            Err(Halt::Broken(reason)) => unavailable(&reason),
            Err(unfinished) => return Err(unfinished),
        };
        Ok(finding(passed, expected, format!("{why}\nthe reply was: {}", excerpt(&reply))))
    }
}

/// The likely cause of a failure, if the agent asked for a command that the case does not run.
fn want_of_a_shell(transcript: &Transcript) -> Option<CheckReport> {
    let call = transcript.calls.iter().find(|call| call.fate.output == NO_SHELL)?;
    let expected =
        r#"a stand-in for each shell command, or allow = ["shell"] to run them for real"#;
    let actual = format!("this was not run: {}", excerpt(&call.input["command"].to_string()));
    Some(finding(false, expected.to_owned(), actual))
}

//! The journal's events, and the deltas that accompany them in a stream.

use super::Table;

/// The fields that every event has.
pub(super) const COMMON: &str = "seq:integer at:integer agentId:string runId:string";
const RESULT: &str = "call:string outcome?:CallOutcome output:string images?:StoredImage[] \
    fullOutput?:string subagent?:Tally seen?:object";
const SUSPENSION: &str = "cause:SuspendCause reason:string retryAt?:integer unprepared?:boolean \
    unsent?:string[]";

/// The kinds of event.
pub(super) const KINDS: Table = &[
    (
        "runQueued",
        "prompt:string attachments?:StoredAttachment[] invocation?:string requestId:string \
         turn:integer purpose:Purpose key?:string by?:string baseCommit?:string \
         clientTools?:ToolSpec[] origin?:object safeguards?:object outputSchema?:any \
         definition?:Definition needsProgram?:boolean",
    ),
    ("cancelRequested", "by:string"),
    ("holdAnswered", "number:integer approved:boolean by:string reason?:string text?:string"),
    ("callTaken", "number:integer by:string"),
    ("callReturned", "number:integer outcome?:CallOutcome output:string images?:StoredImage[]"),
    (
        "steered",
        "id:string text:string by:string now?:boolean meantFor?:string fromParent?:boolean",
    ),
    ("limitsRaised", "by:string maxSteps?:integer maxTokens?:integer maxCostNanoUsd?:integer"),
    ("claimed", "holder:string progress:integer strikes:integer safeguards?:object"),
    ("suspended", SUSPENSION),
    (
        "runStarted",
        "model:string options:StoredModelOptions profile?:string plan?:Plan release?:Release \
         environment?:object",
    ),
    ("modelSwitched", "model:string options:StoredModelOptions subagents?:Profile{}"),
    ("modelReplied", "blocks:Block[] stop?:StopReason stopDetail?:string usage:StoredUsage"),
    ("replyDiscarded", "cause:DiscardCause reason:string reminder?:string usage:StoredUsage"),
    ("requestAdapted", "reason:string options:StoredModelOptions"),
    ("reasoningDropped", "reason:string"),
    ("loopNoticed", "text:string"),
    ("answerRejected", "text:string"),
    ("answerAccepted", "output:string"),
    ("overflowed", "reason:string"),
    ("compacted", "summary:string kept:integer usage:StoredUsage"),
    ("guardsAnswered", "stage:GuardStage call?:string verdict:GuardVerdict digest?:string"),
    ("callRan", RESULT),
    (
        "callReviewed",
        "call:string hold?:HoldCause reason:string toolDigest:string usage:StoredUsage",
    ),
    (
        "callHeld",
        "number:integer call:string tool:string input:object cause:HoldCause reason:string \
         toolDigest:string",
    ),
    ("callStarted", "call:string effect:Effect"),
    (
        "subagentStarted",
        "call:string name:string childAgentId:string childRunId:string withheld?:string[] \
         background?:string",
    ),
    ("subagentReported", RESULT),
    ("steerChecked", "id:string verdict:GuardVerdict"),
    ("messagesDelivered", "steers?:string[] abandons?:boolean"),
    ("checkpointed", "manifest:any blobs?:string[] warnings?:string[] report?:object"),
    ("noticed", "text:string"),
    ("workspaceMoved", "text:string environment:object"),
    ("toolsChanged", "tools:ToolSpec[]"),
    ("commandStarted", "id:integer command:string"),
    ("commandEnded", "id:integer text:string"),
    ("answerAwaited", SUSPENSION),
    ("callFinished", RESULT),
    ("errandStarted", "call:string name:string moment:string hold?:integer effect:Effect"),
    ("errandPutOff", "call:string reason:string"),
    ("errandFinished", "call:string name:string outcome?:CallOutcome output:string"),
    ("runStalled", SUSPENSION),
    ("runConcluded", "status:Status reason?:string"),
    ("runEnded", "status:Status reason?:string"),
];

/// The parts of a model's reply.
pub(super) const BLOCKS: Table = &[
    ("text", "text:string native?:any"),
    ("reasoning", "text:string native?:any"),
    (
        "call",
        "id:string name:string input:object malformed?:string providerId?:string native?:any \
         sent?:object",
    ),
];

/// The files that were sent with a prompt.
pub(super) const ATTACHMENTS: Table = &[
    ("text", "name:string text:string"),
    (
        "image",
        "name?:string blob:string mediaType:string width:integer height:integer \
         scaledFrom?:integer[] source:string",
    ),
];

/// The changes to a reply that is still arriving.
pub(super) const DELTAS: Table =
    &[("textDelta", "text:string"), ("reasoningDelta", "text:string"), ("replyRestarted", "")];

/// The objects that events contain.
pub(super) const OBJECTS: Table = &[
    (
        "StoredImage",
        "name?:string blob:string mediaType:string width:integer height:integer \
         scaledFrom?:integer[]",
    ),
    (
        "StoredUsage",
        "inputTokens:integer outputTokens:integer cacheReadTokens?:integer \
         cacheWriteTokens?:integer reasoningTokens?:integer costNanoUsd?:integer",
    ),
    (
        "StoredModelOptions",
        "maxOutputTokens?:integer effort?:string dialect?:string[] portableFields?:string[]",
    ),
    (
        "Tally",
        "steps:integer pricedSteps?:integer calls:integer subagents:integer usage:StoredUsage",
    ),
    (
        "ToolSpec",
        "name:string description:string inputSchema:any effect:Effect needsApproval?:boolean \
         origin:any",
    ),
    ("Plan", "root:Profile subagents:Profile{} tools:ToolSpec[] shared?:string"),
    ("Profile", "system:string model?:any[] tools:string[] background?:boolean outputSchema?:any"),
    (
        "GuardVerdict",
        "decision?:GuardDecision reason?:string note?:string input?:object output?:string",
    ),
];

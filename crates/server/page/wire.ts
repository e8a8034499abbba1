// Short names for the types that are generated from the server's OpenAPI document.

import type { components } from "../../../clients/typescript/src/wire.js";

/** Every type of the API, by its name in the OpenAPI document. */
export type Wire = components["schemas"];

export type Activity = Wire["Activity"];
export type Agent = Wire["Agent"];
export type Answer = Wire["Answer"];
export type Approval = Wire["Approval"];
export type CallBlock = Wire["CallBlock"];
export type Delta = Wire["Delta"];
export type Diff = Wire["Diff"];
export type Event = Wire["JournalEvent"];
export type Status = Wire["Status"];
export type Usage = Wire["StoredUsage"];

export type EventOf<Type extends Event["type"]> = Extract<Event, { type: Type }>;
export type Input = CallBlock["input"];
export type CallResult = EventOf<"callFinished">;

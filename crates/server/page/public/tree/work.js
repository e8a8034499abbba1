// What the sidebar, the waterfall and the cost tab need from a tree's events.

/** @import { Event, Wire } from "../../wire.js" */
/** @import { Step } from "./cost.js" */
/** @import { Journal } from "../transcript/journal.js" */
import { Background } from "./background.js";
import { WaterfallModel } from "./waterfall-model.js";

export class Work {
  /** The position of the latest event. */
  seq = 0;
  background = new Background();
  /** @type {Step[]} */
  steps = [];
  /**
   * What the server last said about each agent, by id.
   * @type {Map<string, Wire["TreeAgent"]>}
   */
  agents = new Map();

  /** @param {Journal} journal Apply each event to the journal before applying it here. */
  constructor(journal) {
    this.waterfall = new WaterfallModel(journal);
  }

  /** @param {Event} event */
  apply(event) {
    this.seq = event.seq;
    this.background.apply(event);
    this.waterfall.apply(event);
    if ("usage" in event) this.steps.push(event);
  }
}

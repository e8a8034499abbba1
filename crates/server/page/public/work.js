// What the sidebar, the waterfall and the cost tab need from a tree's events.

/** @import { Event } from "../wire.js" */
/** @import { Step } from "./cost.js" */
import { Background } from "./background.js";
import { WaterfallModel } from "./waterfall-model.js";

export class Work {
  /** The position of the latest event. */
  seq = 0;
  background = new Background();
  waterfall = new WaterfallModel();
  /** @type {Step[]} */
  steps = [];

  /** @param {Event} event */
  apply(event) {
    this.seq = event.seq;
    this.background.apply(event);
    this.waterfall.apply(event);
    if ("usage" in event) this.steps.push(event);
  }
}

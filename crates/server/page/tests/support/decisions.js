// Helpers for the tests that answer approvals.

/** @import { Locator, Page } from "playwright-core" */
/** @import { Server } from "./server.js" */
import { button } from "./session.js";

/**
 * Waits until a button that ignores hasty clicks is in view and accepts one.
 * @param {Locator} target
 */
export async function steadied(target) {
  await target.scrollIntoViewIfNeeded();
  await target.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  });
  await target.and(target.page().locator(":not([aria-disabled])")).waitFor();
}

/**
 * Clicks such a button as a person would, by moving the pointer to it when it is still. If the
 * page moves at the last moment, the click is ignored and is made again.
 * @param {Page | Locator} scope
 * @param {string} name
 */
export async function press(scope, name) {
  const target = button(scope, name);
  await target.page().mouse.move(0, 0);
  await steadied(target);
  const click = await target.evaluateHandle((it) => {
    const seen = { isIgnored: false };
    it.addEventListener("click", (event) => (seen.isIgnored = event.defaultPrevented));
    return seen;
  });
  await target.click();
  if ((await click.jsonValue()).isIgnored) await press(scope, name);
}

/**
 * @param {Server} server
 * @returns {Promise<import("../../wire.js").Approval[]>}
 */
export async function pending(server) {
  return (await server.api("approvals")).approvals;
}

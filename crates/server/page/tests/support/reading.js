// Helpers for the tests that check what a reader sees.

/** @import { Locator, Page } from "playwright-core" */
import { readFile } from "node:fs/promises";
import { button } from "./session.js";

export const PHONE = { width: 390, height: 800 };

/**
 * Waits until the top of `part` can be seen in the pane without scrolling.
 * @param {Locator} part
 */
export async function inView(part) {
  await part.page().waitForFunction(
    (element) => {
      const pane = element?.closest(".pane")?.getBoundingClientRect();
      const top = element?.getBoundingClientRect().top ?? NaN;
      return pane && top >= pane.top - 1 && top < pane.bottom;
    },
    await part.elementHandle(),
  );
}

/**
 * Presses a button, and returns the file that it downloads.
 * @param {Page} page
 * @param {string} name
 */
export async function downloaded(page, name) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return readFile(await download.path());
}

/** @param {Locator} part */
export function colourOf(part) {
  return part.evaluate((it) => getComputedStyle(it).color);
}

// Sets up a browser tab and a server for each test.

/** @import { Browser, Locator, Page } from "playwright-core" */
/** @import { ServerOptions } from "./server.js" */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { BROWSERS } from "./browsers.js";
import { PATIENCE_MS, Server } from "./server.js";

/**
 * The tests of one file share each browser.
 * @type {Partial<Record<keyof BROWSERS, Promise<Browser>>>}
 */
const started = {};
after(() => Promise.all(Object.values(started).map(async (it) => (await it).close())));

/**
 * @typedef {object} Session
 * @property {Server} server
 * @property {Page} page A tab that has opened the server's link.
 * @property {(route: string) => Promise<unknown>} visit
 * @property {import("node:test").TestContext} context
 */

/**
 * Defines a test that also fails if the page throws an error, violates its content security policy
 * or sends a request to another origin.
 * @param {string} name
 * @param {(session: Session) => Promise<void>} body
 * @param {ServerOptions & { browser?: keyof BROWSERS }} options
 */
export function pageTest(name, body, { browser = "chromium", ...options } = {}) {
  test(name, async (context) => {
    const tabs = await (await (started[browser] ??= BROWSERS[browser]())).newContext();
    const server = new Server();
    context.after(() => tabs.close().finally(() => server.remove()));
    await server.start(options);
    tabs.setDefaultTimeout(PATIENCE_MS);

    /** @type {string[]} */
    const faults = [];
    tabs.on("weberror", (thrown) => faults.push(String(thrown.error().stack)));
    tabs.on("console", (line) => /Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    tabs.on("request", (sent) => {
      const { hostname } = new URL(sent.url().replace(/^blob:/, ""));
      if (hostname !== server.link.hostname) faults.push(sent.url());
    });

    const page = await tabs.newPage();
    await page.goto(server.link.href);
    /** @param {string} route */
    const visit = (route) => page.goto(new URL(`#${route}`, server.link).href);
    await body({ server, page, visit, context });
    assert.deepEqual(faults, []);
  });
}

/**
 * Waits until `scope` shows `text`.
 * @param {Page | Locator} scope
 * @param {string | RegExp} text
 */
export function see(scope, text) {
  return scope.getByText(text).filter({ visible: true }).first().waitFor();
}

/**
 * @param {Page | Locator} scope
 * @param {string} name
 */
export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

/**
 * Waits until the open tree has `status`.
 * @param {Page} page
 * @param {string} status
 */
export function seeStatus(page, status) {
  return see(page.locator(".tree-header").getByRole("status"), status);
}

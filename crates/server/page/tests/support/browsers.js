// Starts the browsers that are installed on this machine.

import { once } from "node:events";
import { createServer } from "node:net";
import { chromium, firefox } from "playwright-core";
import { PATIENCE_MS, required } from "./server.js";

/** Turns off everything that Firefox would fetch or report by itself. */
const QUIET_FIREFOX = {
  "app.normandy.enabled": false,
  "app.update.auto": false,
  "browser.region.network.url": "",
  "browser.region.update.enabled": false,
  "browser.topsites.contile.enabled": false,
  "captivedetect.canonicalURL": "",
  "datareporting.healthreport.uploadEnabled": false,
  "datareporting.policy.dataSubmissionEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.blocklist.enabled": false,
  "extensions.systemAddon.update.enabled": false,
  "extensions.update.enabled": false,
  "media.gmp-manager.updateEnabled": false,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "toolkit.telemetry.enabled": false,
  "toolkit.telemetry.server": "",
  "toolkit.telemetry.unified": false,
};

export const BROWSERS = {
  chromium: () =>
    chromium.launch({
      executablePath: required("CHROMIUM"),
      args: ["--disable-gpu", "--disable-quic"],
    }),

  /**
   * Drives an ordinary Firefox over WebDriver BiDi, so Playwright's own build is not needed.
   * Playwright is pinned because 1.65 needs `emulation.setMediaFeaturesOverride`, which Firefox 153
   * does not have.
   */
  async firefox() {
    // Any request that is not for loopback ends at this proxy, which passes nothing on.
    const proxy = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
    await once(proxy.unref(), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (proxy.address());
    return firefox.launch({
      channel: "moz-firefox",
      executablePath: required("FIREFOX"),
      timeout: PATIENCE_MS,
      // Without this variable, Firefox ignores services.settings.server.
      env: { ...process.env, MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" },
      firefoxUserPrefs: {
        ...QUIET_FIREFOX,
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": port,
        "network.proxy.allow_bypass": false,
        "network.proxy.failover_direct": false,
      },
    });
  },
};

// Selects the light or dark theme. The page follows the system until the user chooses the other.

import { forBrowser } from "../client/storage.js";

/** @param {HTMLElement} button */
export function startTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const ofSystem = () => (system.matches ? "dark" : "light");
  const current = () => forBrowser.get("theme") ?? ofSystem();

  function apply() {
    document.documentElement.dataset.theme = current();
    button.ariaPressed = String(current() === "dark");
  }

  button.addEventListener("click", () => {
    const other = current() === "dark" ? "light" : "dark";
    forBrowser.set("theme", other === ofSystem() ? null : other);
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}

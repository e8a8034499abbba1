// Wraps the browser's storage, and falls back to memory if that storage is disabled or full.

/** @param {() => Storage} area */
function withMemoryFallback(area) {
  /** @type {Map<string, string | null>} */
  const written = new Map();
  return {
    /** @param {string} key */
    get(key) {
      try {
        return written.has(key) ? (written.get(key) ?? null) : area().getItem(scoped(key));
      } catch {
        return null;
      }
    },
    /**
     * @param {string} key
     * @param {string | null} value
     */
    set(key, value) {
      written.set(key, value);
      try {
        // If the new value does not fit, a reload must not bring back the old one.
        area().removeItem(scoped(key));
        if (value !== null) area().setItem(scoped(key), value);
      } catch {
        // The value stays in memory until the page is reloaded.
      }
    },
  };
}

/**
 * Prefixes `key` with the page's path. Servers behind one proxy share an origin, and must not
 * receive each other's tokens.
 * @param {string} key
 */
function scoped(key) {
  return `abide:${location.pathname}:${key}`;
}

export const forTab = withMemoryFallback(() => sessionStorage);
export const forBrowser = withMemoryFallback(() => localStorage);

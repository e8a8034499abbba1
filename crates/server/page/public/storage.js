// The browser's storage, which a user may have switched off or filled.

/** @param {() => Storage} area */
function lenient(area) {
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
        if (value === null) area().removeItem(scoped(key));
        else area().setItem(scoped(key), value);
      } catch {
        // It lasts until the page is reloaded.
      }
    },
  };
}

/**
 * Servers behind one proxy share an origin, and must not be sent each other's tokens.
 * @param {string} key
 */
function scoped(key) {
  return `abide:${location.pathname}:${key}`;
}

export const forTab = lenient(() => sessionStorage);
export const forBrowser = lenient(() => localStorage);

// JSON that keeps every digit. An approval must show the number that the tool will get.

const { rawJSON } = /** @type {{ rawJSON?: (text: string) => object }} */ (JSON);

/**
 * Like `JSON.parse`, but a number that a double would round becomes raw JSON, which
 * `JSON.stringify` writes back as it came.
 * @param {string} text
 */
export function parseJson(text) {
  // A reviver is slow, and hardly any text needs one.
  return JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source: string }} [context]
 */
function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && rawJSON && context ? rawJSON(context.source) : value;
}
